# @package _global_
# The path_large preset on three seeds.
defaults: [path_large, _validated]
