# @package _global_
# Five layers that search up to eight edges ahead, with no help. The other ways start from this.
defaults:
  - override /graph: search
model: {d_model: 64, mlp_ratio: 2, tied: true}
train:
  steps: 3000
  rows: 6
  queries: 8
  prompt_weight: 0.0
  curriculum: {start_nodes: 5, mastery: 0.9}
  id_curriculum: {start_ids: 7}
  optimizer: {muon_lr: 0.01}
analysis: {only: [accuracy, program, mechanism, examples]}
