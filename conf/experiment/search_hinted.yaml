# @package _global_
# The search preset with conf/way/hinted.yaml.
defaults:
  - search
  - override /way: hinted
