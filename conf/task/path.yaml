_target_: graphmech.tasks.path.PathTask
hops: [2, null]  # fewest and most, in training; one number is the most
test_hops: null  # the same for validation and test; null follows `hops`
ends: any        # or root_to_leaf: from a node that no edge enters to one that none leaves
test_ends: null  # the same for validation and test; null follows `ends`
scratchpad: null # notes before the path: backward for the nodes that reach the goal, wander for a random walk, or empty
