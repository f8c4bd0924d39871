# @package _global_
# The search preset with conf/way/pause.yaml.
defaults:
  - search
  - override /way: pause
