# @package _global_
# For sweeps that train one model of a preset and find its program.
defaults: [_sweep, _self_]
analysis: {only: [accuracy, program]}
hydra:
  sweeper:
    params:
      seed: 0
