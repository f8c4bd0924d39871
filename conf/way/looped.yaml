# @package _global_
# One layer, and then a second that runs ten times.
model: {layers: 2, loops: 10}
train: {steps: 5200}
