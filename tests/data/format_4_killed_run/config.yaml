format_version: 4
versions:
  graphmech: 0.2.0
  torch: 2.13.0+cpu
  lightning: 2.6.6
  hydra-core: 1.3.8
  networkx: 3.6.1
  numpy: 2.4.6
  wandb: 0.32.0
git_commit: null
seed: 0
from_run: null
init_from: null
objective: accuracy/task
threads: 1
graph:
  kind: random
  nodes: 10
  density: 0.8
  directed: null
  seed: null
  file: null
  format: null
  header: null
  delimiter: null
  columns: null
  comments: null
  skip_lines: null
  label: null
  attribute: null
data:
  max_nodes: 10
  edge_drop: 0.6
  fanout: 5
  edge_order: shuffled
  file_order: null
  truncate: 0.0
  workers: null
  train_file: null
  test_file: null
train:
  steps: 60
  rows: 4
  queries: 8
  prompt_weight: 0.1
  soft_targets: true
  hints: false
  future_tokens: 0
  curriculum:
    start_nodes: 5
    until: 0.7
    mastery: null
  id_curriculum:
    until: 0.0
    start_ids: 10
  optimizer:
    kind: muon
    lr: 0.01
    betas:
    - 0.9
    - 0.99
    muon_lr: 0.014
    momentum: 0.8
    weight_decay: 0.01
    warmup_steps: 5
    decay_share: 0.3
    clip: 1.0
  compile: false
  checkpoint_every: 20
  keep_every: null
trace:
  node_threshold: 0.6
  edge_threshold: 0.8
  draw_cutoff: 0.0
  max_features: 1500
analysis:
  only: null
  examples: 20
  traces: 12
  expand: 0.99
  exact_traces: 1
  control_steps: 20
  pairs: 40
  edges_left: null
  program_examples: 6
  program_lines: null
  refit: false
  causal_examples: 20
  card_examples: 4
  shown_traces: 1
  pictures: false
measurements:
  accuracy:
    _target_: graphmech.measurements.accuracy.Accuracy
  program:
    _target_: graphmech.measurements.program.Program
  mechanism:
    _target_: graphmech.measurements.mechanism.Mechanism
  reliance:
    _target_: graphmech.measurements.reliance.Reliance
  memorization:
    _target_: graphmech.measurements.memorization.Memorization
  fidelity:
    _target_: graphmech.measurements.fidelity.Fidelity
  circuits:
    _target_: graphmech.measurements.circuits.Circuits
  merging:
    _target_: graphmech.measurements.merging.Merging
  cards:
    _target_: graphmech.measurements.cards.Cards
  examples:
    _target_: graphmech.measurements.examples.Examples
model:
  d_model: 16
  layers: 2
  loops: 1
  stream_norm: false
  heads: 2
  rope_base: 1000000
  init: torch
  mlp_ratio: 4
  positions: rope
  tied: false
  context: 2048
  activation: gelu
  gated: false
  norm: layer
  norm_eps: 1.0e-05
transcoder:
  kind: per_layer
  features: 16
  activation: relu
  k: 4
  objective: scaled
  l1: 0.005
  l1_ramp_share: 0.25
  dead_after: null
  steps: 60
  lr: 0.008
  warmup_steps: 20
  decay_share: 0.4
  batch_tokens: 256
  buffer_tokens: 2048
  buffer_reuse: 6
  queries: 12
  checkpoint_every: 20
trainer:
  accelerator: auto
  devices: 1
  precision: 32-true
  log_every_n_steps: 10
  enable_progress_bar: true
  enable_model_summary: false
logger:
  kind: csv
callbacks:
  backbone:
    accuracy:
      _target_: graphmech.training.callbacks.MeasureCallback
      measurement: accuracy
      times: 4
      examples: 30
    memorization:
      _target_: graphmech.training.callbacks.MeasureCallback
      measurement: memorization
      times: 4
      examples: 20
    reliance:
      _target_: graphmech.training.callbacks.MeasureCallback
      measurement: reliance
      times: 2
      examples: 20
    mechanism:
      _target_: graphmech.training.callbacks.MeasureCallback
      measurement: mechanism
      times: 2
      examples: 4
    own:
      _target_: graphmech.training.callbacks.MeasureCallback
      times: 6
      examples: 40
  transcoder:
    fidelity:
      _target_: graphmech.training.callbacks.MeasureCallback
      measurement: fidelity
      times: 4
      examples: 10
    merging:
      _target_: graphmech.training.callbacks.MeasureCallback
      measurement: merging
      times: 2
      examples: 12
    own:
      _target_: graphmech.training.callbacks.MeasureCallback
      times: 6
      examples: 40
task:
  _target_: graphmech.tasks.path.PathTask
  hops:
  - 2
  - null
  test_hops: null
  ends: any
  test_ends: null
  scratchpad: null
format:
  prompt: <START> {edges} {query}
  edge: '{source} {target}'
  between_edges: '|'
  step: '{node}'
  between_steps: ''
  end: <END>
asked: {}
