# @package _global_
# Reading against recalling, on the default world.
defaults: [_sweep, _self_]
model: {heads: 4}
hydra:
  sweeper:
    params:
      data.edge_drop: 0.6,0.4,0.2,0.1
      seed: 0,1,2
