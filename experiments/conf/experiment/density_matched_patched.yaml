# @package _global_
# The setting of experiment=density_matched on ten seeds, by patching.
defaults: [_density_patched, _self_]
graph: {density: 0.6}
data: {edge_drop: 0.74}
