# @package _global_
# The program of a model of the reachability_looped preset.
defaults: [reachability_looped, _program]
