# @package _global_
# Two-hop queries alone are tested, since density changes the number of hops.
defaults: [_sweep, _self_]
model: {heads: 4}
task: {test_hops: [2, 2]}
analysis: {traces: 400}
