# @package _global_
# No world: each example has arms with branches, and the goal ends one of them. It is thin, chained or tangled.
graph:
  kind: search
  nodes: 28
  density: null
  look_ahead: 8  # the most edges from the start to the goal
  spare: 5       # in a thin graph, the most nodes that lead out of an arm, into one, or round one of its nodes
  chains: 4      # in a chained graph, the most dead chains that lead into each arm; 0 draws no such graph
  parents: 3     # in a tangled graph, the most parents of a node; 1 draws no such graph
data:
  max_nodes: 28
  edge_drop: 0.0
