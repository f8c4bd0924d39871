# @package _global_
# All five ways to search, on three seeds.
defaults: [_sweep, _self_]
hydra:
  sweeper:
    params:
      experiment: search,search_future,search_looped,search_hinted,search_scratchpad
      seed: 0,1,2
