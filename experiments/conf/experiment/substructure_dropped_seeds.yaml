# @package _global_
# The substructure_dropped preset on three seeds.
defaults: [substructure_dropped, _validated, _self_]
analysis: {pairs: 500}
