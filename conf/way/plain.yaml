# @package _global_
# Five layers, with no help.
defaults: [_shared, _self_]
train: {steps: 3000}
