# Only the first step of a shortest path: <START> 4 7 | 7 2 S 4 E 2 PATH 4 7 <END>
defaults: [path, _self_]
_target_: graphmech.tasks.next_step.NextStepTask
repeats_start: true  # false leaves the start out of the answer, which is then the one node 7
