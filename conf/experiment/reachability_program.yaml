# @package _global_
# The program of a model of the reachability task.
defaults:
  - _program
  - override /task: reachability
