# @package _global_
# No world: each example has two or three arms with branches, and the goal ends one of them.
graph:
  kind: search
  nodes: 28
  density: null
  look_ahead: 8  # the most edges from the start to the goal
  spare: 5       # the most nodes that lead out of an arm, into one, or round one of its nodes
data:
  max_nodes: 28
  edge_drop: 0.0
