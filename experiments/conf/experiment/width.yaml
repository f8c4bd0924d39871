# @package _global_
# The paper's figure 5: path_tiny at width 192. The models of width 96 are path_tiny_seeds'.
defaults: [path_tiny, _untraced, _self_]
model: {d_model: 192}
hydra:
  sweeper:
    params:
      seed: 0,1,2
