# The benchmark of Bachmann and Nagarajan 2024: 7,2|4,7/4,2=4,7,2
defaults: [default]
prompt: "{edges} / {start} , {goal} ="
edge: "{source} , {target}"
between_steps: ","
