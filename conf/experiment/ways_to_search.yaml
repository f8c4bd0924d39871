# @package _global_
# Which way looks furthest for its time? One model for each file of conf/way.
defaults: [search, _program, _self_]
analysis: {only: [accuracy, frontier, program]}
hydra:
  sweeper:
    params:
      way: plain,future,looped,hinted,scratchpad,latent,pause
