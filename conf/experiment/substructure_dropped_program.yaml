# @package _global_
# The program of a model of the substructure_dropped preset.
defaults: [substructure_dropped, _program]
