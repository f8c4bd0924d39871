# @package _global_
# Watts-Strogatz, with about the given density.
graph:
  kind: small_world
  rewire: 0.1
  nodes: 100
  density: 0.06
