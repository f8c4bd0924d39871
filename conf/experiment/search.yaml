# @package _global_
# A search of up to eight edges. Each file of conf/way adds one way to it, with its number of steps.
defaults:
  - override /graph: search
  - override /way: plain
analysis: {only: [accuracy, frontier, program, mechanism, examples], pairs: 120, program_examples: 300}
