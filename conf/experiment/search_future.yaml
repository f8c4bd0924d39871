# @package _global_
# The search preset with conf/way/future.yaml.
defaults:
  - search
  - override /way: future
