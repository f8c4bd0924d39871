kind: per_layer
features: 192        # in each layer
activation: relu     # or topk
k: 12                # for topk
objective: scaled    # or paper; docs/metrics.md has both
l1: 0.005
l1_ramp_share: 0.25  # share of the steps over which the L1 weight rises from 0
dead_after: null     # steps of silence after which an auxiliary loss revives a feature
steps: 1500
lr: 0.008
warmup_steps: 20
decay_share: 0.4
batch_tokens: 512
buffer_tokens: 65536
buffer_reuse: 6      # draws for each token before the buffer is filled anew
queries: 12          # for each subgraph whose activations are gathered
checkpoint_every: 250
