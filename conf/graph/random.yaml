# @package _global_
# Exactly floor(density x pairs) edges, chosen uniformly.
graph:
  kind: random
