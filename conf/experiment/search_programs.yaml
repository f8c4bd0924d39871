# @package _global_
# The programs of a looped model, and of one with a scratchpad.
defaults: [search, _program, _self_]
hydra:
  sweeper:
    params:
      way: looped,scratchpad
