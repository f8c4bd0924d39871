# @package _global_
# A tree model, with enough pairs for each length of path.
defaults: [_plain_trees, _explained, _self_]
analysis: {pairs: 1000}
hydra:
  sweeper:
    params:
      seed: 0
