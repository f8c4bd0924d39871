# @package _global_
task:
  _target_: graphmech.tasks.substructure.SubstructureTask
  patterns: [T]     # the symbols that one model learns
  empty_share: 0.1  # of examples with no match
  densest_of: 4     # a training subgraph is the densest of 1 to so many draws
  shapes:           # a match is written in the order in which its nodes first appear here
    T: [[a, b], [a, c], [b, c]]          # feed-forward triangle
    C: [[a, b], [b, c], [c, a]]          # 3-cycle
    Q: [[a, b], [b, c], [c, d], [d, a]]  # square
    D: [[a, b], [a, c], [b, d], [c, d]]  # diamond
graph: {nodes: 100, density: 0.1}
data: {max_nodes: 5, edge_drop: 0.0, edge_order: by_source}
model: {heads: 4}
train:
  steps: 9000
  rows: 32
  curriculum: {start_nodes: 3, until: 0.06}
  optimizer: {muon_lr: 0.01, decay_share: 0.6}
trace: {node_threshold: 0.8, edge_threshold: 0.9, draw_cutoff: 0.4}
