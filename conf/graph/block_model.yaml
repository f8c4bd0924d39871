# @package _global_
# Equal communities, with about the given density.
graph:
  kind: block_model
  blocks: 4
  nodes: 100
  density: 0.1
  mixing: 0.2  # share of the edges that run between blocks
