# @package _global_
task:
  _target_: graphmech.tasks.substructure.SubstructureTask
  patterns: [T]     # the symbols that one model learns
  empty_share: 0.1  # of examples with no match
  shapes:           # a match is written in the order in which its nodes first appear here
    T: [[a, b], [a, c], [b, c]]          # feed-forward triangle
    C: [[a, b], [b, c], [c, a]]          # 3-cycle
    Q: [[a, b], [b, c], [c, d], [d, a]]  # square
    D: [[a, b], [a, c], [b, d], [c, d]]  # diamond
graph: {nodes: 100, density: 0.1}
data: {max_nodes: 5, edge_drop: 0.0}
train: {steps: 4000, rows: 48}
trace: {node_threshold: 0.8, edge_threshold: 0.9, draw_cutoff: 0.4}
