# @package _global_
# Two layers that walk along a single chain of five edges, and write each edge.
defaults:
  - _program
  - override /graph: fresh
  - override /format: edge_steps
  - _self_
graph: {_target_: experiments.chains.Chain, nodes: 20, density: null}
task: {hops: [1, null]}
data: {max_nodes: 6}
model: {layers: 2, d_model: 64, positions: learned}
train: {steps: 1500, rows: 8, queries: 8, curriculum: {until: 0.0}}
