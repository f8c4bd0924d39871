# @package _global_
# The programs of two models of the path_star preset.
defaults: [path_star, _program, _self_]
hydra:
  sweeper:
    params:
      seed: 301,302
