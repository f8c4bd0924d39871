# No transcoder is trained: the MLPs' own neurons are the features.
defaults: [per_layer, _self_]
kind: neurons
