# @package _global_
# Five layers that search up to eight edges ahead, with no help. The other ways start from this.
defaults:
  - override /graph: search
model: {d_model: 80, mlp_ratio: 2, tied: true, stream_norm: true, rope_base: 1.0e+12}
train:
  steps: 4500
  rows: 6
  queries: 8
  prompt_weight: 0.0
  curriculum: {start_nodes: 5, mastery: 0.85}
  id_curriculum: {start_ids: 7}
  optimizer: {muon_lr: 0.008, decay_share: 0.6}
analysis: {only: [accuracy, program, mechanism, examples]}
