# @package _global_
# What a reward teaches a model that wanders.
defaults: [search_rewarded, _program, _self_]
analysis: {only: [accuracy, reward, program]}
hydra:
  sweeper:
    params:
      seed: 301,302,303
