# @package _global_
# For sweeps that train one model of a preset and find its program.
# Models of lower seeds served to make the fit, so these sweeps start from 301.
defaults: [_sweep, _self_]
analysis: {only: [accuracy, program]}
hydra:
  sweeper:
    params:
      seed: 301
