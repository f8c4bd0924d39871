# @package _global_
# The published failure, our recipe, and the published remedy of reversed answers.
defaults: [path_star_plain, _explained, _self_]
analysis: {pairs: 600}
hydra:
  sweeper:
    params:
      recipe: tested_queries,all_queries,tested_reversed
      seed: 0
