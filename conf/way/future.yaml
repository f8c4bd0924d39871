# @package _global_
# Five layers that are also trained on the three tokens after the next.
defaults: [_shared, _self_]
train: {steps: 3000, future_tokens: 3}
