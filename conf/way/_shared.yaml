# @package _global_
# What all the ways share. The start on nearby tokens leaves the first plateau, and fixed embeddings
# let one state hold several nodes.
defaults: [/experiment/_deep, _self_]
model: {d_model: 96, init: nearby, fixed_embeddings: true}
train:
  curriculum: {until: 0.3, patience: 800}
  optimizer: {muon_lr: 0.012, lr: 0.006}
