# @package _global_
# For sweeps that train one model of a preset and find its program.
# The fit was made with models of lower seeds in sight, so these sweeps start from 301.
defaults: [_sweep, _self_]
analysis: {only: [accuracy, program]}
hydra:
  sweeper:
    params:
      seed: 301
