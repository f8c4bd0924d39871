# @package _global_
# Every stage at a toy size. It combines with any task and transcoder.
model: {d_model: 32, layers: 2, heads: 2}
train: {steps: 250, rows: 4, queries: 8, checkpoint_every: 20, optimizer: {lr: 0.01, warmup_steps: 5}}
transcoder: {features: 32, steps: 100, batch_tokens: 256, buffer_tokens: 2048, k: 4, checkpoint_every: 20}
analysis:
  {examples: 100, traces: 12, exact_traces: 4, control_steps: 20, pairs: 40, program_examples: 30, causal_examples: 20, card_examples: 30, shown_traces: 2}
trace: {max_features: 1500}
callbacks:
  backbone:
    accuracy: {_target_: graphmech.training.callbacks.MeasureCallback, measurement: accuracy, times: 4, examples: 30}
    memorization: {_target_: graphmech.training.callbacks.MeasureCallback, measurement: memorization, times: 4, examples: 20}
    reliance: {_target_: graphmech.training.callbacks.MeasureCallback, measurement: reliance, times: 2, examples: 20}
    mechanism: {_target_: graphmech.training.callbacks.MeasureCallback, measurement: mechanism, times: 2, examples: 4}
  transcoder:
    fidelity: {_target_: graphmech.training.callbacks.MeasureCallback, measurement: fidelity, times: 4, examples: 10}
    merging: {_target_: graphmech.training.callbacks.MeasureCallback, measurement: merging, times: 2, examples: 12}
