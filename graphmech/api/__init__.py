"""The objects that a researcher holds in a notebook: a run, and the results of asking it things.

These files take prompts as text, check the user's arguments, call the layers below, and wrap what
comes back in objects that print well. `docs/python.md` shows them in use.

Start with the object whose methods users call:
- `inspector.py` has `Inspector`, a model with its task. It has one method for each question.
- `run.py` has `Run`, an `Inspector` that is loaded from a run folder and reuses what is stored there.

Then read the file behind the method that interests you:
- `answer`, `predict`: `answer.py` grades an answer, and `generation.py` samples it or intervenes in it.
- `explain`, `mechanism`: `explanation.py`.
- `next_token`, `trace`: `prediction.py`, then `trace.py`, then `summary.py`.
- `pairs`, `patch`, `ablate`: `pairs.py`, `patch.py` and `ablation.py`. The last two choose what to
  change through `selection.py`, and report an `Estimate` from `estimate.py`.
- `program`, `check`: `program.py` and `check.py`.

The rest are small. `user_input.py` parses and screens a user's prompts and pairs, `loops.py` changes
a looped model's number of loops, `export.py` writes a run's weights for other libraries, and
`crossing.py` tests one run's program on another run's model.

Our own terms, with the prompt `4 5 | 4 2 | 5 7 S 4 E 7 PATH 4`, which asks for a path from 4 to 7:
- An **example** is a prompt with an answer, which may be empty, partial or whole. A **reference** is
  an example with a whole right answer. A **step** is one token of an answer.
- The **evidence** for a step is the prompt's edges that make its token right. The next token here is
  5, and its evidence is `4 5` and `5 7`.
- A **role** is the part that a token plays, such as `target` for the second node of an edge.
- A **scratchpad** is a search that some tasks write out before the answer. Its nodes are **notes**.
- A **minimal pair** is two prompts that differ in one token and need different next tokens, like the
  clean and corrupted prompts of activation patching. The model **follows** a pair if its top token is
  right after both.
- A **theory** is a Python function that says what the model writes next. Each call of `look(heads,
  edges)` in it, which we call a **look**, claims that those attention heads attend to those edges.
- A **program** is the theory that graphmech fits by itself. It is made of **rules**, each of which
  describes a few heads. Its **record** is those rules with their verdict, as stored in `program.json`.
- A **card** is a small feature dashboard: a feature's label, firing rate and top activations.
- A `Reasoner` is a model with its task. A `Subject` adds the examples on which to measure it.

Layers, heads and positions count from 0 in code. In printed text, layers and heads count from 1,
except in an activation's name, such as `head_out.2.1`, which is printed as it is typed.
"""
