# @package _global_
# The models of experiment=density, with cross-layer transcoders.
defaults:
  - _density
  - override /transcoder: cross_layer
analysis: {control_steps: 0}
hydra:
  sweeper:
    params:
      from_run: multirun/density/0,multirun/density/1,multirun/density/2,multirun/density/3,multirun/density/4,multirun/density/5
