# @package _global_
# The control for latent thoughts: a pause token in place of each, with the same hints.
# A pause token adds no depth, so it has five layers.
defaults: [_shared, _self_]
model: {layers: 5, thoughts: 10, pause: true}
train: {steps: 2700, hints: true, short_batches: 0.7}
