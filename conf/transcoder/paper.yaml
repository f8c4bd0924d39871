# The objective of Dai et al. 2025. Its L1 weight means something only on that objective's scale.
defaults: [per_layer, _self_]
objective: paper
l1: 0.0005
l1_ramp_share: 0.0
dead_after: 50
lr: 0.001
steps: 8000
