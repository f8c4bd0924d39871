# @package _global_
# Five layers that are also trained on the three tokens after the next.
train: {steps: 8000, future_tokens: 3}
