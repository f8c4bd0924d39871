# @package _global_
# The search preset with conf/way/latent.yaml.
defaults:
  - search
  - override /way: latent
