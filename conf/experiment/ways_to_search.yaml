# @package _global_
# Which way looks furthest for its time? The five of conf/way, on three seeds.
defaults: [search, _program, _self_]
hydra:
  sweeper:
    params:
      way: plain,future,looped,hinted,scratchpad
      seed: 0,1,2
