# @package _global_
# The search preset with conf/way/scratchpad.yaml.
defaults:
  - search
  - override /way: scratchpad
