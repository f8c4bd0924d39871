# @package _global_
# The trees preset, with enough pairs for each length of path.
defaults: [trees, _explained, _self_]
analysis: {pairs: 1000}
hydra:
  sweeper:
    params:
      seed: 0
