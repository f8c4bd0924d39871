# @package _global_
# Barabasi-Albert, with about the given density.
graph:
  kind: scale_free
  nodes: 100
  density: 0.06
