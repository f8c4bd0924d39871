# @package _global_
# One layer, and then a second that runs ten times.
defaults: [search, _self_]
model: {layers: 2, loops: 10}
