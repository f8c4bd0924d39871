# @package _global_
# Five layers that are also trained on the three tokens after the next.
train: {steps: 10200, future_tokens: 3}
