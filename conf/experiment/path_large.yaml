# @package _global_
# The paper's large, sparse world.
graph: {nodes: 3000, density: 0.002}
data: {max_nodes: 10, edge_drop: 0.0, edge_order: by_source}
train:
  steps: 8000
  rows: 12
  curriculum: {start_nodes: 4, until: 0.2}
  optimizer: {muon_lr: 0.01, decay_share: 0.6}
trace: {node_threshold: 0.8, edge_threshold: 0.9, draw_cutoff: 0.2}
