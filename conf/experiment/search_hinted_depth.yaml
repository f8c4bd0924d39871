# @package _global_
# How far one model of the search_hinted preset looks ahead.
defaults: [search_hinted, _program, _self_]
analysis: {only: [accuracy], examples: 1000}
