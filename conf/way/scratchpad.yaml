# @package _global_
# Three layers that write the nodes that reach the goal, and then the path.
defaults: [_shared, _self_]
task: {scratchpad: backward}
model: {layers: 3}
train: {steps: 4000}
