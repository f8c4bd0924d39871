_target_: cycles.Cycles
nodes: 20
