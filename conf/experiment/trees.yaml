# @package _global_
# Brinkmann et al. 2024 test from the root to a leaf of a 16-node tree. Training also asks between other nodes.
defaults:
  - _deep
  - override /graph: fresh_tree
task: {test_ends: root_to_leaf}
data: {max_nodes: 16}
model: {d_model: 64, layers: 2, loops: 10}
train:
  steps: 3500
  queries: 12
  curriculum: {until: 0.6}
  optimizer: {decay_share: 0.6}
