# @package _global_
# Bachmann and Nagarajan 2024 test from the centre to an arm's end. Training also asks between other nodes.
# With five layers, or without later tokens, it stays for minutes at arms of three.
# The start on nearby tokens leaves the first plateau, as in conf/way/_shared.yaml.
defaults:
  - override /graph: path_star
task: {test_ends: root_to_leaf}
model: {layers: 7, d_model: 64, mlp_ratio: 2, tied: true, init: nearby}
train:
  steps: 3000
  rows: 10
  prompt_weight: 0.0
  future_tokens: 3
  curriculum: {start_nodes: 5, mastery: 0.85, patience: 800}
  id_curriculum: {start_ids: 7}
  optimizer: {muon_lr: 0.01, decay_share: 0.4}
