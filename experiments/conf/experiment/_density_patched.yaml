# @package _global_
# Seeds differ far more than pairs do, so these sweeps have many seeds and few pairs in each.
defaults: [_density, _self_]
analysis: {only: [accuracy, mechanism, merging], examples: 500, pairs: 120, traces: 200, control_steps: 0, exact_traces: 2}
hydra:
  sweeper:
    params:
      seed: range(10)
