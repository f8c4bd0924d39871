# @package _global_
# The programs of three models of the search_looped preset.
defaults: [search_looped, _program, _self_]
hydra:
  sweeper:
    params:
      seed: 301,302,303
