# @package _global_
# Path-star graphs with the default model and next-token training alone, which is slow and may fail.
defaults:
  - override /graph: path_star
task: {test_ends: root_to_leaf}
train:
  steps: 8000
  rows: 10
  curriculum: {start_nodes: 5, until: 0.12}
  id_curriculum: {until: 0.8}
  optimizer: {muon_lr: 0.007, decay_share: 0.4}
