# @package _global_
# The authors' data and loss, and no curriculum. The optimizer and packing are ours.
defaults: [_untraced, _self_]
data: {edge_order: by_source, truncate: 0.75}
train: {steps: 2000, prompt_weight: 1.0, soft_targets: false, curriculum: {until: 0.0}}
callbacks:
  backbone:
    accuracy: {_target_: graphmech.training.callbacks.MeasureCallback, measurement: accuracy, times: 20, examples: 200}
