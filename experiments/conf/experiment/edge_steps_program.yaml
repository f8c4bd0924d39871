# @package _global_
# The program of a default model whose answers write each edge that they walk.
defaults:
  - _program
  - override /format: edge_steps
