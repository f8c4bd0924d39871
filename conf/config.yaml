defaults:
  - _self_
  - model: gpt
  - transcoder: per_layer
  - trainer: auto
  - logger: wandb
  - callbacks: default
  - task: path
  - format: default
  - graph: null
  - way: null
  - experiment: null
  - recipe: null
  - launcher: null
  - override hydra/job_logging: none

seed: 0
out: ???            # the run or sweep folder; if unset, a dated one in outputs/ or multirun/
from_run: null      # a run whose trained model, task and world are reused
init_from: null     # a run from whose weights training starts, with its settings unless you override them
objective: accuracy/task  # the validation figure that a job hands to Hydra's sweepers
threads: null       # for each process; null shares out the cores

graph:
  kind: random
  nodes: 10
  density: 0.8
  directed: null    # null is directed, unless your file says otherwise
  seed: null        # null follows `seed`; set it to keep one world across seeds
  file: null        # your own graph, in place of a generated one
  format: null      # such as edge_list, adjlist, matrix or graphml; null works it out
  header: null      # edge lists: is the first line a header? null detects it
  delimiter: null   # edge lists: comma, semicolon, tab, pipe, space or a character
  columns: null     # edge lists: [source,target], counted from 1
  comments: null    # edge lists: are lines that start with # or % comments? null asks where in doubt
  skip_lines: null  # edge lists: lines to pass over at the top
  label: null       # the node attribute that names a node
  attribute: null   # the node attribute that task=attributed uses

data:
  max_nodes: 10
  edge_drop: 0.6
  fanout: 5             # most nodes added in one ring around the centre
  edge_order: shuffled  # or by_source
  file_order: null      # the same for data files; null keeps theirs, unless you type data.edge_order
  truncate: 0.0         # share of training rows that lose a random prefix of their edge list
  workers: null         # sampling processes; null is none on a CPU and up to 4 on a GPU
  train_file: null      # examples to train on, in place of sampled ones
  test_file: null       # examples to measure on

train:
  steps: 1200
  rows: 6               # subgraphs in a batch, at full subgraph size
  queries: 16           # most queries packed into a row
  prompt_weight: 0.1    # of a prompt token in the loss; an answer token has 1
  soft_targets: true    # spread the target over all right next tokens
  hints: false          # each loop or thought also learns to name the nodes one edge further before the goal
  thought_gradient: 1.0 # share of its gradient that a latent thought hands back to the one before it
  short_batches: 0.0    # share of batches with fewer loops or thoughts, which ask only for goals that near
  future_tokens: 0      # also predict so many later tokens, by heads that are then dropped
  curriculum:
    start_nodes: 5
    until: 0.7          # share of the steps over which subgraphs grow; 0 is no curriculum, by mastery or otherwise
    mastery: null       # grow sooner, whenever the accuracy reaches this
    patience: null      # stop training if the smallest graphs are not mastered after so many steps
  id_curriculum:
    until: 0.0          # share of the steps with relabelled nodes; it changes what is memorized
    start_ids: 10
  optimizer:
    kind: muon          # Muon for the blocks' matrices and AdamW for the rest, or adamw for all
    lr: 0.003
    betas: [0.9, 0.99]
    muon_lr: 0.014
    momentum: 0.8
    weight_decay: 0.01
    warmup_steps: 30
    decay_share: 0.3
    clip: 1.0
  reward:               # reinforcement learning, after the steps above
    steps: 0
    group: 8            # answers that are sampled for each prompt
    prompts: 12         # in a step
    lr_share: 0.15      # of the rates above
    difficulty: null    # [least,most] of the prompts, which for a path is its edges; null is any
  compile: false        # torch.compile
  checkpoint_every: 100
  keep_every: null      # steps between snapshots of the backbone

trace:
  node_threshold: 0.6
  edge_threshold: 0.8
  draw_cutoff: 0.0      # faintest edge drawn, relative to the strongest
  max_features: 12000   # in one trace; weaker ones count as errors

analysis:
  only: null            # a list of measurements, such as [accuracy,mechanism]; null is all
  examples: 2000        # test examples
  traces: 200           # steps traced for S_E
  expand: 0.99          # share of each layer's influence whose inputs S_E follows; 1 is exact
  exact_traces: 20      # whole graphs, for graph scores, ablations and controls
  control_steps: 250    # of transcoder training for the untrained model; 0 skips that control
  pairs: 232            # minimal pairs to patch
  edges_left: null      # the steps whose read layers are compared; null is the commonest above one
  program_examples: 300 # validation prompts that the program is fitted on
  refit: false          # true makes `evaluate` fit a new program, and not test the stored one
  causal_examples: 200
  card_examples: 400
  shown_traces: 5       # steps that the report draws; up to half, rounded up, are wrong answers
  pictures: null        # whether a job draws its own; null is true, but false in a sweep

measurements:           # add your own with +measurements.NAME._target_=module.Class
  accuracy: {_target_: graphmech.measurements.accuracy.Accuracy}
  reward: {_target_: graphmech.measurements.reward.Reward}
  frontier: {_target_: graphmech.measurements.frontier.Frontier}
  program: {_target_: graphmech.measurements.program.Program}
  mechanism: {_target_: graphmech.measurements.mechanism.Mechanism}
  reliance: {_target_: graphmech.measurements.reliance.Reliance}
  memorization: {_target_: graphmech.measurements.memorization.Memorization}
  fidelity: {_target_: graphmech.measurements.fidelity.Fidelity}
  circuits: {_target_: graphmech.measurements.circuits.Circuits}
  merging: {_target_: graphmech.measurements.merging.Merging}
  cards: {_target_: graphmech.measurements.cards.Cards}
  examples: {_target_: graphmech.measurements.examples.Examples}

hydra:
  run:
    dir: ${oc.select:out,outputs/${now:%Y-%m-%d_%H-%M-%S_%f}}
  sweep:
    dir: ${oc.select:out,multirun/${now:%Y-%m-%d_%H-%M-%S_%f}}
  output_subdir: null
  hydra_logging:
    root:
      level: WARNING
  job:
    name: graphmech
  help:
    app_name: graphmech
    template: |
      graphmech: find out how a transformer reasons over graphs.

      graphmech [OVERRIDES]                  train, find the model's program, measure and write report.html
      graphmech -m KEY=A,B [OVERRIDES]       the same for every combination
      graphmech demo [looped|latent] --out DIR
                                             write a trained run and its report, with no training
      graphmech sample [OVERRIDES] [n=200]   print examples and the setting's audit
      graphmech trace RUN PROMPT --out DIR   answer a prompt, and trace and patch its next token
      graphmech check RUN THEORY.py [OVERRIDES] --out DIR
                                             test a theory of the model, such as an edited program.py
      graphmech evaluate RUN [OVERRIDES] out=DIR
                                             measure a trained run on other data
      graphmech timeline RUN [OVERRIDES] out=DIR
                                             measure each of its snapshots, and plot them
      graphmech resume PATH                  finish an interrupted run or sweep
      graphmech report PATH                  rebuild the report of a run or sweep
      graphmech report PATH PATH --out DIR   compare several runs and sweeps
      graphmech import CHECKPOINT [vocab=FILE] [OVERRIDES] out=DIR
                                             make a run of a model that was trained elsewhere
      graphmech export RUN --out DIR         weights for TransformerLens and circuit-tracer

      For example: graphmech task=attributed model.d_model=192 out=runs/wide
      `graphmech --cfg job` prints every key, and `graphmech --hydra-help` Hydra's flags.

      Places to start from. conf/experiment holds a few more.

      experiment=smoke               a job of seconds, to try a setup
      experiment=path_star           fresh graphs of two arms
      experiment=trees               fresh binary trees
      experiment=search_latent       a model that searches deep, by latent thoughts
      experiment=search_scratchpad   the same by a scratchpad, or search_looped by loops
      experiment=search_rewarded     a model that learns to search from a reward
      experiment=ways_to_search      a sweep that compares seven ways to search
      experiment=path_tiny           the smallest setting of Dai et al.
      task=reachability              or path, reversed_path, attributed, substructure
      format=edge_steps              or default, query_first, path_star, no_edges
      launcher=joblib                the jobs of a sweep side by side
