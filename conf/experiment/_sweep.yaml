# @package _global_
# What the named sweeps share, here and in experiments/conf.
defaults:
  - override /callbacks: none
analysis: {exact_traces: 10, card_examples: 100, shown_traces: 1}
hydra:
  mode: MULTIRUN
  sweep:
    dir: ${oc.select:out,multirun/${hydra.runtime.choices.experiment}}
