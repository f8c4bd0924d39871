# @package _global_
# The program of a model of the search_scratchpad preset.
defaults: [search_scratchpad, _program]
