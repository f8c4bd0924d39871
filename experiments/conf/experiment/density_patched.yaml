# @package _global_
# The settings of experiment=density on ten seeds, by patching.
defaults: [_density_patched, _self_]
hydra:
  sweeper:
    params:
      graph.density: 0.4,0.6
