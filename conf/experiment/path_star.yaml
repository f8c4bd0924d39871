# @package _global_
# Bachmann and Nagarajan 2024 test from the centre to an arm's end. Training also asks between other nodes.
defaults:
  - _quick
  - override /graph: path_star
  - _self_
task: {test_ends: root_to_leaf}
model: {layers: 7}
train: {steps: 3000, rows: 10, future_tokens: 3}
