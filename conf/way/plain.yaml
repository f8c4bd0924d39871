# @package _global_
# Five layers, with no help.
train: {steps: 8500}
