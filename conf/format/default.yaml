# <START> 4 7 | 7 2 S 4 E 2 PATH 4 7 2 <END>
prompt: "<START> {edges} {query}"  # or spelled out: "<START> {edges} S {start} E {goal} PATH"
edge: "{source} {target}"
between_edges: "|"
step: "{node}"                     # with {source} and {target}, the answer writes each edge that it walks
between_steps: ""
end: "<END>"                       # one or more tokens
