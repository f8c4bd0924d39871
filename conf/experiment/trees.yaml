# @package _global_
# From the root to a leaf of a 16-node tree, as in Brinkmann et al. 2024, but with shorter paths and a looped model.
# Trained between any two nodes, it seldom meets a distant choice, and may stall at three edges.
defaults:
  - _deep
  - override /graph: fresh_tree
task: {ends: root_to_leaf, test_ends: root_to_leaf}
data: {max_nodes: 16}
model: {layers: 2, loops: 9}
train:
  steps: 4000
  optimizer: {decay_share: 0.5}
