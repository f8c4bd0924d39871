# @package _global_
# The default model on twelve seeds, each with its patching and traces.
defaults: [formation, _self_]
analysis: {only: [accuracy, mechanism, reliance, merging]}
