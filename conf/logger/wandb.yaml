kind: wandb
project: graphmech
entity: null
group: null  # null is the sweep's folder name
name: null   # null is the run's folder name
tags: []
mode: auto   # WANDB_MODE if set, else online where you are logged in and offline elsewhere
