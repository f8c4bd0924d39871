# @package _global_
# The program of a model of the path_star preset.
defaults: [path_star, _program]
