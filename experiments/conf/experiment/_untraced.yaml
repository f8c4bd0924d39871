# @package _global_
# For sweeps about the backbone alone.
defaults:
  - _sweep
  - override /transcoder: neurons
analysis: {traces: 1, exact_traces: 1, control_steps: 0, pairs: 1, card_examples: 2}
measurements: {program: null}
trace: {max_features: 500}
