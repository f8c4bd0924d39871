# @package _global_
# The same reward, given only where the goal is five edges away.
defaults: [reward_study, _self_]
train: {reward: {difficulty: [5, 5]}}
analysis: {only: [accuracy, reward]}
