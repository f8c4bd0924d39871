# @package _global_
# The model of experiment=transcoder_kinds, traced through its own neurons.
defaults: [_sweep, _self_]
analysis: {control_steps: 0}
hydra:
  sweeper:
    params:
      from_run: multirun/edge_drop/0
      transcoder.kind: neurons
