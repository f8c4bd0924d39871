# @package _global_
# The training recipe in the code of Dai et al. 2025 (DDigimon/GraphGhost at commit 9958e87, in
# simplified_graph_task/train_graph_transformer.py): 786M tokens there, which is many hours on a
# CPU. Rows that lose a prefix stand in for their random windows of a token stream.
model: {init: gpt2, heads: 12, rope_base: 10000}
data: {edge_order: by_source, truncate: 0.75}
train:
  steps: 6000
  rows: 64
  queries: 1
  prompt_weight: 1.0
  soft_targets: false
  curriculum: {until: 0.0}
  optimizer: {kind: adamw, lr: 0.001, weight_decay: 0.1, warmup_steps: 0, decay_share: 0.0, clip: 1.0}
trainer: {accumulate_grad_batches: 32}
