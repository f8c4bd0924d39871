"""Building an attribution graph (Ameisen et al., "Circuit Tracing", 2025).

We replace each MLP by its transcoder's features plus a constant error, and freeze the attention patterns
and norm scales. On this one prompt, that model computes just what the real one does. But it is linear
between its features, so for each feature or logit

    pre-activation = the sum of the weights of its incoming edges + a bias

where an edge's weight is the direct contribution of one embedding, feature or error below.

`attribute` builds the graph in four stages:

1. It runs the model once, and freezes it (`frozen.py`).
2. It finds the active features. If they are too many, it leaves the weakest to the error nodes.
3. It lists the nodes, and what each writes to the residual stream (`sources.py`).
4. It *expands* each logit and feature, which is to compute its incoming edges. This goes from the logits
   down, so a layer's influence is known when its turn comes, and features with little can be skipped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.models import GPT, Stream, Transcoder
from graphmech.models.precision import full_float32
from graphmech.models.transcoder import Features
from graphmech.tracing.frozen import Directions, FrozenModel
from graphmech.tracing.graph import AttributionGraph, Kind, LayerEdges, Nodes
from graphmech.tracing.pruning import top_share
from graphmech.tracing.sources import Sources

LOGIT_MASS = 0.95
"""By default, the graph explains the likeliest next tokens that together have this probability."""
MAX_LOGITS = 10
MAX_TRACE_BYTES = 8 * 2**30
_MIN_LOGIT_WEIGHT = 1e-6
"""A logit counts as at least this likely, so that a very unlikely one still ranks the features."""


class Logit(NamedTuple):
    """A logit to explain: that of `token` as the next token after `position`."""

    position: int
    token: int


@dataclass(frozen=True)
class Attribution:
    """An attribution graph, with the frozen model and the nodes' vectors that it was built from."""

    graph: AttributionGraph
    sources: Sources
    capped: int
    """How many active features `max_features` moved into the error nodes."""

    @property
    def frozen(self) -> FrozenModel:
        return self.sources.frozen

    def read_direction(self, target: int) -> Float[Tensor, " d_model"]:
        """Returns the direction along which a feature or logit node reads the residual stream."""
        self._check_has_inputs(target)
        return _read_directions(self.sources, self.graph.nodes, torch.tensor([target]))[0]

    def slopes(self) -> Float[Tensor, " node"]:
        """Returns the derivative of each feature's activation by its pre-activation. Other nodes get 0."""
        nodes = self.graph.nodes
        all_slopes = self.sources.transcoder.slopes(self.frozen.mlp_inputs).cpu()
        feature_rows = nodes.where(Kind.FEATURE)
        features = nodes.select(feature_rows)
        slopes = torch.zeros_like(nodes.activation)
        slopes[feature_rows] = all_slopes[features.layer, features.position, features.feature]
        return slopes

    def bias(self, target: int) -> float:
        """Returns the part of a feature's pre-activation, or of a centred logit, that no edge supplies."""
        self._check_has_inputs(target)
        node = self.graph.nodes[target]
        bias_pass = self.sources.bias_pass
        if node.kind == Kind.LOGIT:
            logits = bias_pass.logits[0, node.position]
            return float(logits[node.feature] - logits.mean())
        mlp_input = bias_pass.normed[self.frozen.model.block(node.layer).ln2]
        pre_activations = self.sources.transcoder.pre_activations_at(node.layer, mlp_input).detach()
        return float(pre_activations[0, node.position, node.feature])

    def _check_has_inputs(self, target: int) -> None:
        kind = self.graph.nodes[target].kind
        if kind not in (Kind.FEATURE, Kind.LOGIT):
            raise GraphmechError(
                f"node {target} is an {Kind(kind).name.lower()}, which has no inputs; "
                "pick a feature or a logit"
            )


@torch.no_grad()
@full_float32()
def attribute(
    model: GPT,
    transcoder: Transcoder,
    tokens: Sequence[int],
    logits: Sequence[Logit] | None = None,
    max_features: int | None = None,
    expand: float = 1.0,
    by_head: bool = False,
) -> Attribution:
    """Builds the attribution graph of one prompt.

    - `logits` are the logits to explain. The default is those of the likeliest next tokens.
    - `max_features` caps the number of feature nodes.
    - `expand` trades exactness for speed. At 1, every feature gets its incoming edges. At 0.99, only
      those do that together hold 99% of their layer's influence on one of the logits.
    - `by_head` also records what passes through each head, for `AttributionGraph.site_influence`.
    """
    frozen = FrozenModel(model, tokens)
    logits = logits or _likeliest_logits(frozen)

    activations = transcoder.encode(frozen.mlp_inputs)
    activations[:, 0] = 0  # transcoders are not trained on the start token
    active_count = int(activations.count_nonzero())
    kept_count = min(active_count, max_features) if max_features else active_count
    _check_size(frozen, kept_count)
    if kept_count < active_count:
        _zero_weakest_features(frozen, transcoder, activations, logits, kept_count)

    sources = Sources(frozen, transcoder, activations)
    nodes = Nodes.concatenate([sources.nodes, _logit_nodes(frozen, logits)])
    edges = _edges_by_layer(sources, nodes, expand, by_head)
    return Attribution(AttributionGraph(nodes, edges), sources, capped=active_count - kept_count)


def _likeliest_logits(frozen: FrozenModel) -> list[Logit]:
    probabilities, tokens = frozen.logits[-1].softmax(-1).sort(descending=True)
    needed_count = 1 + int((probabilities.cumsum(0) < LOGIT_MASS).sum())
    likeliest = tokens[: min(MAX_LOGITS, needed_count)].tolist()
    return [Logit(frozen.length - 1, token) for token in likeliest]


def _check_size(frozen: FrozenModel, feature_count: int) -> None:
    """Raises if the edges of a graph with so many features would take too much memory."""
    embeddings_and_errors = frozen.length * (1 + frozen.layers)
    node_count = feature_count + embeddings_and_errors
    # Edges only run upwards, so half of the pairs have one. Each is held as two floats of 4 bytes.
    needed_bytes = 4 * node_count * feature_count
    if needed_bytes > MAX_TRACE_BYTES:
        raise GraphmechError(
            f"a trace of {feature_count:,} features needs about {needed_bytes / 2**30:.0f} GB and the "
            f"limit is {MAX_TRACE_BYTES // 2**30}; lower trace.max_features (max_features= in Python)"
        )


def _zero_weakest_features(
    frozen: FrozenModel,
    transcoder: Transcoder,
    activations: Features,
    logits: Sequence[Logit],
    kept_count: int,
) -> None:
    """Zeroes, in place, all activations but the `kept_count` that have most effect on the logits."""
    effects = _total_effects(frozen, transcoder, activations, logits).flatten()
    # An inactive feature must rank below an active one that has no effect.
    effects = effects.masked_fill(activations.flatten() == 0, -1)
    strongest_first = effects.argsort(descending=True)
    activations.view(-1)[strongest_first[kept_count:]] = 0


def _total_effects(
    frozen: FrozenModel, transcoder: Transcoder, activations: Features, logits: Sequence[Logit]
) -> Features:
    """Returns each feature's |activation x gradient|, summed over the logits by their probabilities.

    The gradient follows all paths of the frozen model. It comes from autograd, since there is no graph
    to read it from yet. So we replay the model with each MLP replaced by its linearised features, and
    take the gradients at the features' activations in that replay.
    """
    pre_activations = transcoder.pre_activations(frozen.mlp_inputs)
    slopes = transcoder.slopes(frozen.mlp_inputs) * (activations != 0)
    errors_and_biases = frozen.mlp_outputs - transcoder.write(activations)
    # The replay appends each layer's activations here as it reaches that layer.
    activations_with_grad: list[Tensor] = []

    def linearised_mlp(layer: int, normed: Stream) -> Stream:
        """Returns the MLP's recorded output, as a linear function of the features and their inputs."""
        # This is 0 in value. It is there to carry the gradient down to the layers below.
        change = transcoder.pre_activations_at(layer, normed) - pre_activations[layer]
        activations_with_grad.append(activations[layer] + slopes[layer] * change)
        # The features of all the layers so far may write to this one, in a cross-layer transcoder.
        return transcoder.write_at(layer, activations_with_grad) + errors_and_biases[layer]

    logit_weights = frozen.logits.softmax(-1).clamp(min=_MIN_LOGIT_WEIGHT)
    total_gradients = torch.zeros_like(activations)
    with torch.enable_grad():
        # Autograd records only what depends on a tensor that requires a gradient.
        embeddings = frozen.embeddings.clone().requires_grad_()
        all_logits = frozen.replay(linearised_mlp, embeddings).logits[0]
        for position, token in logits:
            centred_logit = all_logits[position, token] - all_logits[position].mean()
            by_layer = torch.autograd.grad(centred_logit, activations_with_grad, retain_graph=True)
            total_gradients += logit_weights[position, token] * torch.cat(by_layer).abs()
    return total_gradients * activations.abs()


def _logit_nodes(frozen: FrozenModel, logits: Sequence[Logit]) -> Nodes:
    positions, tokens = torch.tensor(logits).unbind(1)
    distributions = frozen.logits[positions].softmax(-1).cpu()
    return Nodes(
        kind=torch.full_like(tokens, Kind.LOGIT),
        layer=torch.full_like(tokens, frozen.layers),
        position=positions,
        feature=tokens,
        activation=distributions[range(len(logits)), tokens],
    )


def _edges_by_layer(
    sources: Sources, nodes: Nodes, expand: float, by_head: bool
) -> list[LayerEdges]:
    """Returns the edges into each layer's features, from the lowest layer up, and then into the logits."""
    logits = nodes.where(Kind.LOGIT)
    features = nodes.where(Kind.FEATURE)
    from_top_down = [_edges_into(sources, nodes, logits, by_head)]

    # Only a partial expansion needs each node's influence on each logit.
    is_partial = expand < 1
    influence = nodes.activation.new_zeros(len(nodes), len(logits))
    if is_partial:
        influence[logits, range(len(logits))] = 1
        from_top_down[-1].propagate(influence)

    for layer in reversed(range(sources.frozen.layers)):
        targets = features[nodes.layer[features] == layer]
        if is_partial:
            targets = _most_influential(targets, influence, expand)
        if not len(targets):
            continue
        edges = _edges_into(sources, nodes, targets, by_head)
        from_top_down.append(edges)
        if is_partial:
            edges.propagate(influence)
    return from_top_down[::-1]


def _most_influential(
    features: Int[Tensor, " n"], influence: Float[Tensor, "node logit"], share: float
) -> Int[Tensor, " kept"]:
    """Returns the fewest features that hold `share` of these features' influence, for each logit."""
    is_kept = torch.zeros_like(features, dtype=torch.bool)
    for on_one_logit in influence[features].T:
        is_kept |= top_share(on_one_logit, share) & (on_one_logit > 0)
    return features[is_kept]


def _edges_into(
    sources: Sources, nodes: Nodes, targets: Int[Tensor, " n"], by_head: bool
) -> LayerEdges:
    """Returns the incoming edges of some features of one layer, or of the logits."""
    frozen = sources.frozen
    layer = int(nodes.layer[targets[0]])
    directions = _read_directions(sources, nodes, targets)
    through_heads = None
    if by_head:
        heads = frozen.model.settings.heads
        through_heads = directions.new_zeros(frozen.layers, frozen.length, heads, len(targets))
    weights = sources.contributions(
        directions,
        positions=nodes.position[targets].to(frozen.model.device),
        mlps_below=layer,
        # A feature comes after its own layer's attention. The logits' layer has none.
        attentions_below=min(layer + 1, frozen.layers),
        through_heads=through_heads,
    )
    return LayerEdges(
        targets, weights.cpu(), None if through_heads is None else through_heads.cpu()
    )


def _read_directions(sources: Sources, nodes: Nodes, targets: Int[Tensor, " n"]) -> Directions:
    """Returns the directions along which some features of one layer, or some logits, read the stream."""
    frozen = sources.frozen
    layer = int(nodes.layer[targets[0]])
    are_logits = layer == frozen.layers
    if are_logits:
        norm = frozen.model.ln_final
        unembedding = frozen.model.unembed.weight.detach()
        weights = unembedding - unembedding.mean(0)  # which gives centred logits
    else:
        norm = frozen.model.block(layer).ln2
        weights = sources.transcoder.W_enc[layer].detach()
    return frozen.back_through_norm(norm, weights[nodes.feature[targets]], nodes.position[targets])
