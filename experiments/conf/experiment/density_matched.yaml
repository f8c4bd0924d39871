# @package _global_
# The denser world with the sparser one's prompt length, 14 edges.
defaults: [_density, _self_]
graph: {density: 0.6}
data: {edge_drop: 0.74}
hydra:
  sweeper:
    params:
      seed: 0,1,2
