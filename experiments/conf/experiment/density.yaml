# @package _global_
# The paper's figure 4.
defaults: [_density, _self_]
hydra:
  sweeper:
    params:
      graph.density: 0.4,0.6
      seed: 0,1,2
