# @package _global_
# A square lattice.
graph:
  kind: grid
  nodes: 400
  density: null
