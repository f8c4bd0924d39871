# @package _global_
# The paper's figure 7.
defaults: [_dynamics, _self_]
graph: {nodes: 50, density: 0.2}
data: {edge_drop: 0.0}
task: {hops: [3, 5]}
hydra:
  sweeper:
    params:
      graph.density: 0.2,0.4
      seed: 0,1,2
