# @package _global_
# A search of up to eight edges. Each file of conf/way adds one way to it, with its number of steps.
defaults:
  - override /graph: search
  - override /way: plain
model: {d_model: 80, mlp_ratio: 2, tied: true, stream_norm: true, rope_base: 1.0e+12}
train:
  rows: 6
  queries: 8
  prompt_weight: 0.0
  curriculum: {start_nodes: 5, mastery: 0.8}
  id_curriculum: {start_ids: 7}
  optimizer: {muon_lr: 0.008, decay_share: 0.85}
analysis: {only: [accuracy, program, mechanism, examples], pairs: 120, program_examples: 300}
