# @package _global_
# Two more seeds for the three ways that search furthest.
defaults: [ways_to_search, _self_]
hydra:
  sweeper:
    params:
      way: looped,scratchpad,latent
      seed: 302,303
