# Add transcoder.kind=cross_layer for the cross-layer form.
defaults: [per_layer, _self_]
activation: topk
l1: 0.0
