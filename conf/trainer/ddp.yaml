# One run on several devices, or CPU processes, of one machine. Each takes a whole batch.
defaults: [auto, _self_]
strategy: ddp
devices: 2
