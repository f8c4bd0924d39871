# @package _global_
# The looped model, taught to walk back from the goal by one edge in each loop.
defaults: [looped, _self_]
train: {hints: true}
