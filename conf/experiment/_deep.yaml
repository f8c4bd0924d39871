# @package _global_
# What the presets that search deep share: a narrow model, on graphs that grow as it masters them.
model: {d_model: 80, mlp_ratio: 2, tied: true, stream_norm: true, rope_base: 1.0e+12}
train:
  queries: 8
  prompt_weight: 0.0
  curriculum: {mastery: 0.8}
  id_curriculum: {start_ids: 7}
  optimizer: {muon_lr: 0.008, decay_share: 0.85}
