# @package _global_
# The programs of twelve default models.
defaults: [_program, _self_]
hydra:
  sweeper:
    params:
      seed: range(301,313)
