# @package _global_
# The paper's setting, which is the task's default.
defaults:
  - override /task: substructure
