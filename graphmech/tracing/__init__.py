"""Attribution graphs, or *traces*: which features led to a prediction, and through which others.

This follows Ameisen et al., "Circuit Tracing" (2025). A transcoder rewrites each MLP's output as a sum
of a few features and an error. If we also *freeze* the attention patterns and the norms' scales at their
values on one prompt, all that lies between the features is linear. Each feature's input is then exactly
a sum, with one term for each embedding, feature and error below it, and a bias. Those terms are the edges
of the graph. What a trace cannot see is why attention looked where it did, for which there is `patching`.

Read the files in this order:

- `graph.py` holds the result: the nodes, the edges, and how much each node influences the logits.
- `attribution.py` builds a graph, with the help of the next three.
- `frozen.py` is the model with its attention patterns and norm scales frozen.
- `sources.py` lists what each node writes to the residual stream, and works out the edges' weights.
- `carrying.py` is the backward pass through frozen attention that those weights need.
- `pruning.py` cuts a graph down to what matters, and scores how much of the model it explains.
- `attention.py` splits an attention score by nodes, and an edge by heads.
- `interventions.py` changes features in the real model, to test what the graph says.

Our terms:

- A node is named by its row in the graph's table of nodes.
- An edge's *source* writes a vector to the residual stream. Its *target* reads the stream along one
  *direction*, which is the gradient of its pre-activation with respect to the stream.
- A node's *influence* is the share of the logits' input that it supplies, summed over all paths.
- A *centred* logit is a logit less the mean of all the logits at its position.
- A *gain* is the factor by which `model.stream_norm` scales a layer's outputs. Otherwise it is 1.
- Position 0 holds the start token, on which transcoders are not trained. So it has no features, its
  error nodes are 0, and its MLP outputs count as a bias.
"""

from graphmech.tracing.attribution import Attribution, Logit, attribute
from graphmech.tracing.frozen import check_length
from graphmech.tracing.graph import AttributionGraph, Kind
from graphmech.tracing.pruning import graph_scores, prune
