# @package _global_
# The paper's preset for attributed paths, which is that task's default, by patching.
defaults: [_explained, _self_]
hydra:
  sweeper:
    params:
      task: attributed
      seed: 0
