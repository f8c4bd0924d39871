"""Activation patching: finding where in the model an answer is worked out, by changing activations.

Take two prompts that differ in one token, and after which the model predicts different tokens. Run
the model on the first, but copy in one activation from its run on the second. If the prediction moves
towards the second prompt's, then that activation carries the difference. Unlike `tracing`, this runs
the real model, with attention free to respond.

Read the files in this order:

- `pairs.py` makes minimal pairs of prompts, and `choosing.py` picks the one that explains a prediction.
- `passes.py` records the model's runs on a pair, defines a patch's effect, and makes patching cheap.
- `handoff.py` patches the residual stream, at each depth and position.
- `sites.py` scores and patches the outputs of heads and MLPs.
- `circuit.py` takes the top sites as a circuit and tests it, and `links.py` finds the edges among them.
- `activations.py` lets a user read or replace any activation by name, and `ablation.py` builds mean
  ablation on that. These two need no pair.

Our terms, which the user docs and the metrics share:

- The *first* and *second* prompts are what the literature calls clean and corrupted.
- The *margin* is the logit difference: the logit of the first prompt's predicted token less that of the
  second's. The *gap* is the margin on the first prompt less the margin on the second.
- A patch's *effect* is the share of the gap that it closes. 0 changes nothing, and 1 gives the second
  prompt's margin.
- A *unit* is one head or one MLP, and a *site* is a unit's output at one position.
- A *link* is an edge of the circuit, from one site to another. "Edge" is kept for the prompt's graph.
- The *live* positions are those that a patched run computes anew. It takes the others from a cache.
- A *step* is one token of an answer. Its *evidence* is the edges in the prompt that make it right.
- A *depth* counts the layers that the residual stream has been through. Depth 0 is the embeddings.
- A *thought* is a position whose input is the last hidden state of the position before it, and not a
  token's embedding. Only a model whose settings say `feeds_back` has any.

Two of the model's hook points have other names in TransformerLens: `mixed` is `z`, a head's output
before the output weights, and `middle` is `resid_mid`, the residual stream between attention and MLP.
"""
