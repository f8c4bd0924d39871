# @package _global_
# Six plain layers on trees, with enough pairs for each length of path.
defaults: [trees_plain, _explained, _self_]
analysis: {pairs: 1000}
hydra:
  sweeper:
    params:
      seed: 0
