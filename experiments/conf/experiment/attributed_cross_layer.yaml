# @package _global_
# The models of experiment=attributed_seeds, with cross-layer transcoders.
defaults:
  - _sweep
  - override /transcoder: cross_layer
analysis: {control_steps: 0}
hydra:
  sweeper:
    params:
      from_run: multirun/attributed_seeds/0,multirun/attributed_seeds/1,multirun/attributed_seeds/2
