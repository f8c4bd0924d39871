# For GPUs: training in bfloat16. Tracing stays in float32.
defaults: [auto, _self_]
precision: bf16-mixed
