# @package _global_
# The control for latent thoughts: five layers, with a learned pause token in place of each thought.
model: {layers: 5, thoughts: 10, pause: true}
train: {steps: 3000, hints: true}
