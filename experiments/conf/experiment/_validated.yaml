# @package _global_
# For the presets' sweeps: recipes are judged on these validation figures.
defaults: [_sweep, _self_]
callbacks:
  backbone:
    accuracy: {_target_: graphmech.training.callbacks.MeasureCallback, measurement: accuracy, times: 4, examples: 1000}
hydra:
  sweeper:
    params:
      seed: 0,1,2
