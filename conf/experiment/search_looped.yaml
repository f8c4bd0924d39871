# @package _global_
# The search preset with conf/way/looped.yaml.
defaults:
  - search
  - override /way: looped
