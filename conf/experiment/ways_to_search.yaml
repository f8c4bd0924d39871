# @package _global_
# Which way looks furthest? All those of conf/way, on three seeds.
defaults: [search, _program, _self_]
analysis: {only: [accuracy, frontier, program]}
hydra:
  sweeper:
    params:
      way: plain,future,looped,hinted,scratchpad,latent,pause
      seed: 301,302,303
