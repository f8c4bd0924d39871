# @package _global_
# The attributed_dropped preset on three seeds.
defaults: [attributed_dropped, _validated, _self_]
analysis: {pairs: 500}
