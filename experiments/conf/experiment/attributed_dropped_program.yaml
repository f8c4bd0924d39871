# @package _global_
# The program of a model of the attributed_dropped preset.
defaults: [attributed_dropped, _program]
