# @package _global_
# The default model on twelve seeds, with snapshots.
defaults: [_explained, _self_]
train: {keep_every: 100}
hydra:
  sweeper:
    params:
      seed: range(12)
