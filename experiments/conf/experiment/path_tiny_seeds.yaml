# @package _global_
# The path_tiny preset on three seeds.
defaults: [path_tiny, _validated]
