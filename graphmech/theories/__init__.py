"""Tests a theory of a model. A theory is a Python function that says what the model does next.

    def what_next(edges, current, look):
        kept = [(u, v) for u, v in edges if u == current]
        return {v for u, v in look("4.2", kept)}

This theory says that the model writes a successor of the current node, and that head 4.2 finds those.
Nothing here knows how a theory was made, so a user's and a fitted one are judged alike.
`docs/programs.md` describes the tests for users.

Terms:

- A *step* is one token of an answer. A *passage* is a prompt with its answer, read in one
  teacher-forced forward pass. A step *has a choice* if some wrong token is a plausible distractor there.
- A theory *says* a set of tokens at a step, which are those that it allows next. A wrong token among
  them is a false positive, which the reports call *let in*. The model's *top* token is its argmax.
- `look(heads, kept)` claims that those heads attend to the *kept* edges, and returns the edges. A *look*
  is one place in the theory's code that does so, and a *call* is one execution of it.
- To *steer* a head is to overwrite its attention pattern so that it *points* at edges of our choosing.
  No vector is added to the residual stream.
- *Uniform attention*, which the reports call *even*, is an ablation that stops a head choosing an edge.
  The head's attention is made uniform within each role, such as all edges' sources, not over all tokens.
- A *note* is a node that the model writes in its scratchpad, before the answer. A *thought* is a latent
  step: the last state of one position becomes the input of the next.
- A theory *recalls* if it asks for edges of the *world*, the graph from which all prompts are drawn.
- A *witness* is a prompt that shows why a test failed.
- The test *said* measures agreement with the model, *alone* is a test of sufficiency (faithfulness),
  *steered* one of causal effect, and *unmoved* one of invariance.

The files, in the order in which to read them:

- `checking.py` runs all the tests, and `results.py` holds their thresholds and what they return.
- `steps.py` turns examples into steps, and `theory.py` runs a theory at one step and records its calls.
- `whole_theory_tests.py` has the tests *said* and *alone*.
- `look_tests.py` has the tests of each look: *attention*, *steered*, *unmoved* and *order*. It counts
  into `look_evidence.py`, which judges them. `counting.py` has the counters that all tests use.
- `edge_tokens.py` finds which tokens hold which edges. `steering.py` runs the model with steered heads,
  and `uniform_attention.py` with uniform attention.
- `scope.py` tries a theory on the graphs that `shapes.py` draws, and shrinks its counterexamples.
- `sentences.py` puts the results into words, and `heads.py` names attention heads.
- `standalone.py` is copied into each `program.py`, where it runs a theory without graphmech.
"""
