# Arguments of lightning.Trainer. Others may be added as trainer.NAME=VALUE.
accelerator: auto  # CUDA if there is one, else the CPU
devices: 1
precision: 32-true
log_every_n_steps: 10
enable_progress_bar: true
enable_model_summary: false
