# @package _global_
# The same reward, for a model that writes no notes.
defaults: [reward_study, _self_]
task: {scratchpad: empty}
analysis: {only: [accuracy, reward]}
