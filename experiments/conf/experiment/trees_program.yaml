# @package _global_
# The program of a model of the trees preset.
defaults: [trees, _program]
