# @package _global_
# The paper's figure 6.
defaults: [_dynamics, _self_]
hydra:
  sweeper:
    params:
      data.edge_drop: 0.4,0.6
      seed: 0,1,2
