# @package _global_
# The paper's large, sparse world.
graph: {nodes: 3000, density: 0.002}
data: {max_nodes: 10, edge_drop: 0.0}
train: {steps: 6000, rows: 12}
trace: {node_threshold: 0.8, edge_threshold: 0.9, draw_cutoff: 0.2}
