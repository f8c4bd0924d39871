# @package _global_
# The untrained control for experiment=substructure_layers. It needs only the seed, so nothing else is trained.
defaults: [substructure, _sweep, _self_]
train: {steps: 1}
transcoder: {steps: 1}
analysis: {only: [merging], examples: 100, traces: 1, exact_traces: 50}
hydra:
  sweeper:
    params:
      seed: 0,1,2
      transcoder.kind: per_layer,cross_layer
