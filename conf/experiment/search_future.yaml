# @package _global_
# Five layers that are also trained on the three tokens after the next.
defaults: [search, _self_]
train: {future_tokens: 3}
