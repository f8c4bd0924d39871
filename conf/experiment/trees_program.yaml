# @package _global_
# The programs of three models of the trees preset.
defaults: [trees, _program, _self_]
hydra:
  sweeper:
    params:
      seed: 0,1,2
