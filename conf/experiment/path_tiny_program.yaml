# @package _global_
# The program of a model of the path_tiny preset.
defaults: [path_tiny, _program]
