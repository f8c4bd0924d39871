# @package _global_
# One layer, and then a second that runs ten times.
defaults: [_shared, _self_]
model: {layers: 2, loops: 10, mlp_ratio: 3}
train: {steps: 4000}
