# @package _global_
# Brinkmann et al. 2024 test from the root to a leaf of a 16-node tree. Training also asks between other nodes.
defaults:
  - _quick
  - override /graph: fresh_tree
  - _self_
task: {test_ends: root_to_leaf}
data: {max_nodes: 16}
model: {layers: 8}
train: {steps: 4500, rows: 6, future_tokens: 3}
