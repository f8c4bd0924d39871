# @package _global_
task:
  _target_: graphmech.tasks.attributed.AttributedPathTask
  letters: 3  # nodes that share an id, in a generated world
  hops: [2, null]
  test_hops: null
graph: {nodes: 30, density: 0.2}
data: {max_nodes: 5, edge_drop: 0.0}
model: {heads: 4}
train: {steps: 1200, rows: 12}
trace: {node_threshold: 0.8, edge_threshold: 0.99, draw_cutoff: 0.1}
