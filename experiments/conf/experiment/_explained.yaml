# @package _global_
# For sweeps that set patching beside the traces, and measure little else.
defaults: [_sweep, _self_]
analysis: {only: [accuracy, mechanism, reliance, merging], control_steps: 0, exact_traces: 2}
callbacks:
  backbone:
    accuracy: {_target_: graphmech.training.callbacks.MeasureCallback, measurement: accuracy, times: 4, examples: 200}
