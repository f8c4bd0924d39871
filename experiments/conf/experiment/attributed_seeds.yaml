# @package _global_
# The attributed preset on three seeds.
defaults: [attributed, _validated]
