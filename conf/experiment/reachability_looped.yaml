# @package _global_
# Reachability by a looped model, which hints teach to walk back from the goal.
# Without them, a yes or a no is too faint a signal, and the loops stay at chance.
defaults:
  - _deep
  - override /task: reachability
model: {layers: 2, loops: 7}
train:
  steps: 2500
  rows: 10
  queries: 12
  hints: true
  curriculum: {start_nodes: 6, until: 0.5}
