# @package _global_
# The program of a six-layer model of trees.
defaults: [trees_plain, _program]
