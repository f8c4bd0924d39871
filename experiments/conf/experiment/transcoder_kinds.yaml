# @package _global_
# Sparsity against fidelity, on the first model of experiment=edge_drop.
defaults: [_sweep, _self_]
analysis: {control_steps: 0}
hydra:
  sweeper:
    params:
      from_run: multirun/edge_drop/0
      transcoder.kind: per_layer,cross_layer
      transcoder.l1: 0.001,0.005,0.025,0.125
