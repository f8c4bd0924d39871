# A feature writes to its own layer and to all above it.
defaults: [per_layer, _self_]
kind: cross_layer
