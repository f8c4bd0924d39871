# @package _global_
# The substructure preset on three seeds.
defaults: [substructure, _validated]
