# @package _global_
# The paper's small world. Nothing is dropped, so the edge list adds nothing to knowing its nodes.
graph: {nodes: 50, density: 0.4}
data: {max_nodes: 10, edge_drop: 0.0}
train: {steps: 3000}
trace: {node_threshold: 0.86, edge_threshold: 0.48, draw_cutoff: 0.1}
