# @package _global_
# Trees with six plain layers, as Brinkmann et al. 2024 have, but with shorter paths.
# It takes six times as long as the trees preset.
defaults:
  - override /graph: fresh_tree
task: {test_ends: root_to_leaf}
data: {max_nodes: 16}
model: {layers: 6}
train:
  steps: 9000
  rows: 6
  curriculum: {start_nodes: 4, until: 0.35}
  optimizer: {muon_lr: 0.008, decay_share: 0.5}
