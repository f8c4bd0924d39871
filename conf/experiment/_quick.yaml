# @package _global_
# The recipe for fresh graphs that need a search: a narrow model, on graphs that grow as it masters them.
model: {d_model: 64, mlp_ratio: 2, tied: true}
train:
  prompt_weight: 0.0
  curriculum: {start_nodes: 5, mastery: 0.85}
  id_curriculum: {start_ids: 7}
  optimizer: {muon_lr: 0.01, decay_share: 0.4}
