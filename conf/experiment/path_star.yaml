# @package _global_
# Bachmann and Nagarajan 2024 test from the centre to an arm's end. Training also asks between other nodes.
defaults:
  - _deep
  - override /graph: path_star
task: {test_ends: root_to_leaf}
model: {layers: 2, loops: 6}
train:
  steps: 3000
  rows: 10
  optimizer: {decay_share: 0.5}
