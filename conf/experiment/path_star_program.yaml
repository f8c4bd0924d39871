# @package _global_
# The programs of five models of the path_star preset.
defaults: [path_star, _program, _self_]
hydra:
  sweeper:
    params:
      seed: range(5)
