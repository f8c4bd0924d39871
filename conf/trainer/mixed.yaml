# Training in bfloat16, for GPUs and for CPUs that have it. Tracing stays in float32.
defaults: [auto, _self_]
precision: bf16-mixed
