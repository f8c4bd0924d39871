# @package _global_
# A uniformly random tree.
graph:
  kind: tree
  nodes: 1000
  density: null
