format_version: 5
versions:
  graphmech: 0.3.0
  torch: 2.13.0+cpu
  lightning: 2.6.6
  hydra-core: 1.3.8
  networkx: 3.6.1
  numpy: 2.4.6
  wandb: 0.32.0
git_commit: null
seed: 301
from_run: null
init_from: null
objective: accuracy/task
threads: 1
graph:
  kind: search
  nodes: 28
  density: null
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
  look_ahead: 8
  spare: 5
  chains: 4
  parents: 3
data:
  max_nodes: 28
  edge_drop: 0.0
  fanout: 5
  edge_order: shuffled
  file_order: null
  truncate: 0.0
  workers: null
  train_file: null
  test_file: null
train:
  steps: 3400
  rows: 10
  queries: 10
  prompt_weight: 0.0
  soft_targets: true
  hints: true
  thought_gradient: 0.5
  short_batches: 0.7
  future_tokens: 0
  curriculum:
    start_nodes: 5
    until: 0.3
    mastery: 0.8
    patience: 800
  id_curriculum:
    until: 0.0
    start_ids: 7
  optimizer:
    kind: muon
    lr: 0.006
    betas:
    - 0.9
    - 0.99
    muon_lr: 0.012
    momentum: 0.8
    weight_decay: 0.01
    warmup_steps: 30
    decay_share: 0.85
    clip: 1.0
  reward:
    steps: 0
    group: 8
    prompts: 12
    lr_share: 0.15
    difficulty: null
  compile: false
  checkpoint_every: 100
  keep_every: null
trace:
  node_threshold: 0.6
  edge_threshold: 0.8
  draw_cutoff: 0.0
  max_features: 12000
analysis:
  only:
  - accuracy
  - frontier
  - program
  - mechanism
  - examples
  examples: 2000
  traces: 200
  expand: 0.99
  exact_traces: 10
  control_steps: 250
  pairs: 120
  edges_left: null
  program_examples: 300
  refit: false
  causal_examples: 200
  card_examples: 100
  shown_traces: 5
  pictures: null
measurements:
  accuracy:
    _target_: graphmech.measurements.accuracy.Accuracy
  reward:
    _target_: graphmech.measurements.reward.Reward
  frontier:
    _target_: graphmech.measurements.frontier.Frontier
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
  d_model: 128
  layers: 2
  loops: 1
  thoughts: 10
  pause: false
  stream_norm: false
  heads: 2
  rope_base: 1000000000000.0
  init: nearby
  mlp_ratio: 3
  positions: rope
  tied: true
  fixed_embeddings: true
  context: 2048
  activation: gelu
  gated: false
  norm: layer
  norm_eps: 1.0e-05
transcoder:
  kind: per_layer
  features: 192
  activation: relu
  k: 12
  objective: scaled
  l1: 0.005
  l1_ramp_share: 0.25
  dead_after: null
  steps: 1500
  lr: 0.008
  warmup_steps: 20
  decay_share: 0.4
  batch_tokens: 512
  buffer_tokens: 65536
  buffer_reuse: 6
  queries: 12
  checkpoint_every: 250
trainer:
  accelerator: auto
  devices: 1
  precision: bf16-mixed
  log_every_n_steps: 10
  enable_progress_bar: true
  enable_model_summary: false
logger:
  kind: wandb
  project: graphmech
  entity: null
  group: null
  name: null
  tags: []
  mode: auto
callbacks:
  backbone: {}
  transcoder: {}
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
must_act: []
