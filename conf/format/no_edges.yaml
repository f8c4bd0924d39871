# 4 2 4 7 2 <END> is the start, the goal and the path. The model must recall the world's edges.
defaults: [default]
prompt: "{start} {goal}"
