# <START> 4 7 | 7 2 S 4 E 2 PATH 4 7 ; 7 2 <END>
defaults: [default]
step: "{source} {target}"
between_steps: ";"
