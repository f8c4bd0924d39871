# @package _global_
# A model that first learns to wander, and is then rewarded for its path alone, on thin arms.
defaults:
  - _deep
  - override /graph: search
graph: {nodes: 16, look_ahead: 7, spare: 0, chains: 0, parents: 1}
data: {max_nodes: 16}
task: {scratchpad: wander}
model: {layers: 3, d_model: 64, stream_norm: false, init: nearby, fixed_embeddings: true}
train:
  steps: 1000
  rows: 8
  curriculum: {mastery: null, until: 0.4}
  optimizer: {decay_share: 0.5}
  reward: {steps: 2000}
analysis: {only: [accuracy, reward, program, examples]}
