# @package _global_
# The reachability task as it ships.
defaults:
  - _explained
  - override /task: reachability
hydra:
  sweeper:
    params:
      seed: 0
