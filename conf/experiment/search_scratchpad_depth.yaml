# @package _global_
# How far one model of the search_scratchpad preset looks ahead.
defaults: [search_scratchpad, _program, _self_]
analysis: {only: [accuracy], examples: 1000}
