# <START> S 4 E 2 EDGES 4 7 | 7 2 PATH 4 7 2 <END>
defaults: [default]
prompt: "<START> S {start} E {goal} EDGES {edges} PATH"
