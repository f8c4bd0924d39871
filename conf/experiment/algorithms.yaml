# @package _global_
# The default model on twelve seeds, each with its program, patching and traces.
defaults: [formation, _self_]
analysis: {only: [accuracy, program, mechanism, reliance, merging]}
