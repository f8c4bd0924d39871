# @package _global_
# One Slurm job for each run. A job that times out or is preempted is requeued, and resumes.
defaults:
  - override /hydra/launcher: submitit_slurm
hydra:
  launcher:
    cpus_per_task: 4
    mem_gb: 8
    gpus_per_node: null
    timeout_min: 120
    max_num_timeout: 10
