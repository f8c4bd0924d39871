# @package _global_
# Does a model that sees the query before the edges learn another program? Prompts that open with
# their query share no tokens, so this is smaller than the default job.
defaults: [_sweep, _self_]
data: {max_nodes: 8}
train: {rows: 8, queries: 4}
analysis: {only: [accuracy, program], examples: 1000}
hydra:
  sweeper:
    params:
      format: query_first,default
      seed: 0,1,2,3,4
