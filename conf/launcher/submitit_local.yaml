# @package _global_
# To try a submitit sweep without Slurm. It starts every job at once, so keep the sweep small.
defaults:
  - override /hydra/launcher: submitit_local
hydra:
  launcher:
    timeout_min: 1440
