# @package _global_
# The paper's figure 5, with its loss on all tokens alike.
defaults: [path_tiny, _untraced, _self_]
train: {steps: 1000, prompt_weight: 1.0}
hydra:
  sweeper:
    params:
      model.d_model: 96,192
      seed: 0,1,2
