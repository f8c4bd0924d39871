# @package _global_
# Two layers that think before they answer. Thought k is taught to name the nodes k edges before the goal.
# The whole gradient through ten thoughts is mostly noise, so each hands back half of its own.
defaults: [_shared, _self_]
model: {layers: 2, thoughts: 10, d_model: 128, mlp_ratio: 3, stream_norm: false}
train: {steps: 3400, rows: 10, queries: 10, hints: true, thought_gradient: 0.5, short_batches: 0.7}
