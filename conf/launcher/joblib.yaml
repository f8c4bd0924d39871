# @package _global_
# Several jobs at once on this machine. With GPUs, set n_jobs to their number.
defaults:
  - override /hydra/launcher: joblib
hydra:
  launcher:
    n_jobs: -1  # one for each core
trainer:
  enable_progress_bar: false
