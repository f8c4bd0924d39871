# @package _global_
# The program of a model of the substructure_dropped preset. Its many roles need more prompts.
defaults: [substructure_dropped, _program, _self_]
analysis: {program_examples: 1500, pairs: 500}
