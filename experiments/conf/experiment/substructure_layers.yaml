# @package _global_
# The models of experiment=substructure_seeds, with both kinds of transcoder.
defaults: [_sweep, _self_]
analysis: {only: [merging], traces: 400, exact_traces: 50, control_steps: 0}
hydra:
  sweeper:
    params:
      from_run: multirun/substructure_seeds/0,multirun/substructure_seeds/1,multirun/substructure_seeds/2
      transcoder.kind: per_layer,cross_layer
