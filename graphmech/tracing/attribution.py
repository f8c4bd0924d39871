"""Build an attribution graph (Ameisen et al., "Circuit Tracing", 2025), in closed form.

Each MLP is replaced by its transcoder plus a constant error, in a model whose attention patterns and
norm scales are frozen. An edge is then a source's direct contribution to a target's pre-activation.
Targets are expanded from the logits down, so a layer's influence is known when its turn comes, and
features with little of it can be skipped.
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
from graphmech.tracing.graph import AttributionGraph, Inputs, Kind, Nodes
from graphmech.tracing.pruning import top_share
from graphmech.tracing.sources import Sources

LOGIT_MASS = 0.95
MAX_LOGITS = 10
MAX_TRACE_BYTES = 8 * 2**30


class Logit(NamedTuple):
    position: int
    token: int


@dataclass(frozen=True)
class Attribution:
    graph: AttributionGraph
    sources: Sources
    capped: int
    """How many active features `max_features` moved into the error nodes."""

    @property
    def frozen(self) -> FrozenModel:
        return self.sources.frozen

    def directions(self, targets: Int[Tensor, " n"]) -> Directions:
        """The directions in which features, or logits, of one layer read the stream."""
        return _directions(self.sources, self.graph.nodes, targets)

    def slopes(self) -> Float[Tensor, " node"]:
        """How fast each feature's activation changes with its input. Other nodes have 0."""
        nodes, transcoder = self.graph.nodes, self.sources.transcoder
        everywhere = transcoder.slopes(self.frozen.mlp_inputs).cpu()
        slopes, at = torch.zeros_like(nodes.activation), nodes.where(Kind.FEATURE)
        slopes[at] = everywhere[nodes.layer[at], nodes.position[at], nodes.feature[at]]
        return slopes

    def bias(self, target: int) -> float:
        """What a feature's pre-activation, or a centred logit, gets from no node."""
        node, biases = self.graph.nodes[target], self.sources.biases
        if node.kind == Kind.LOGIT:
            logits = biases.logits[0, node.position]
            return float(logits[node.feature] - logits.mean())
        normed = biases.normed[self.frozen.model.block(node.layer).ln2]
        pre = self.sources.transcoder.pre_activations_at(node.layer, normed).detach()
        return float(pre[0, node.position, node.feature])


def attribute(
    model: GPT,
    transcoder: Transcoder,
    tokens: Sequence[int],
    logits: Sequence[Logit] | None = None,
    max_features: int | None = None,
    expand: float = 1.0,
    by_head: bool = False,
) -> Attribution:
    """`logits` defaults to the likeliest next tokens.

    Below 1, `expand` finds inputs only for the features that hold that share of their layer's
    influence on some logit. `by_head` keeps what `site_influence` needs.
    """
    with torch.no_grad(), full_float32():
        frozen = FrozenModel(model, tokens)
        logits = logits or _likeliest(frozen)
        activations = transcoder.encode(frozen.mlp_inputs)
        activations[:, 0] = 0
        active = int(activations.count_nonzero())
        kept = min(active, max_features or active)
        _check_size(kept + frozen.length * (frozen.layers + 1), kept)
        if kept < active:
            effects = _total_effects(frozen, transcoder, activations, logits).flatten()
            weakest = effects.masked_fill(activations.flatten() == 0, -1).argsort(descending=True)
            activations.view(-1)[weakest[kept:]] = 0
        sources = Sources(frozen, transcoder, activations)
        nodes = _with_logits(sources, logits)
        graph = AttributionGraph(nodes, _expand(sources, nodes, expand, by_head))
    return Attribution(graph, sources, active - kept)


def _likeliest(frozen: FrozenModel) -> list[Logit]:
    probabilities, tokens = frozen.logits[-1].softmax(-1).sort(descending=True)
    count = min(MAX_LOGITS, 1 + int((probabilities.cumsum(0) < LOGIT_MASS).sum()))
    return [Logit(frozen.length - 1, token) for token in tokens[:count].tolist()]


def _check_size(nodes: int, features: int) -> None:
    # Half of the pairs can be edges, and each is held signed and as a share.
    needed = 4 * nodes * features
    if needed > MAX_TRACE_BYTES:
        raise GraphmechError(
            f"a trace of {features:,} features needs about {needed / 2**30:.0f} GB and the limit is "
            f"{MAX_TRACE_BYTES // 2**30}; lower trace.max_features (max_features= in Python)"
        )


def _with_logits(sources: Sources, logits: Sequence[Logit]) -> Nodes:
    below, frozen = sources.nodes, sources.frozen
    positions, tokens = torch.tensor(logits).unbind(1)
    probabilities = frozen.logits[positions].softmax(-1).cpu()[range(len(logits)), tokens]
    kinds, layers = torch.full_like(tokens, Kind.LOGIT), torch.full_like(tokens, frozen.layers)
    above = kinds, layers, positions, tokens, probabilities
    return Nodes(*map(torch.cat, zip(vars(below).values(), above, strict=True)))


def _directions(sources: Sources, nodes: Nodes, targets: Int[Tensor, " n"]) -> Directions:
    frozen, model = sources.frozen, sources.frozen.model
    layer = int(nodes.layer[targets[0]])
    if layer == frozen.layers:
        unembedding = model.unembed.weight.detach()
        norm, rows = model.ln_final, unembedding - unembedding.mean(0)
    else:
        norm, rows = model.block(layer).ln2, sources.transcoder.W_enc[layer].detach()
    return frozen.through_norm(norm, rows[nodes.feature[targets]], nodes.position[targets])


def _expand(sources: Sources, nodes: Nodes, expand: float, by_head: bool) -> list[Inputs]:
    layers, device = sources.frozen.layers, sources.frozen.model.device
    logits, features = nodes.where(Kind.LOGIT), nodes.where(Kind.FEATURE)
    influence = nodes.activation.new_zeros(len(nodes), len(logits))
    influence[logits, range(len(logits))] = 1
    blocks = []
    for layer in range(layers, -1, -1):
        targets = logits if layer == layers else features[nodes.layer[features] == layer]
        if expand < 1 and layer < layers and len(targets):
            top = [top_share(column, expand) & (column > 0) for column in influence[targets].T]
            targets = targets[torch.stack(top).any(0)]
        if not len(targets):
            continue
        directions = _directions(sources, nodes, targets)
        shape = (layers, sources.frozen.length, sources.frozen.model.settings.heads, len(targets))
        through_heads = directions.new_zeros(shape) if by_head else None
        positions = nodes.position[targets].to(device)
        weights = sources.read(directions, positions, layer, min(layer + 1, layers), through_heads)
        through_heads = None if through_heads is None else through_heads.cpu()
        blocks.append(Inputs(targets, weights.cpu(), through_heads))
        if expand < 1:
            blocks[-1].spread(influence)
    return blocks[::-1]


def _total_effects(
    frozen: FrozenModel, transcoder: Transcoder, activations: Features, logits: Sequence[Logit]
) -> Features:
    """|activation x gradient| of the logits, along all paths of the frozen model."""
    pre = transcoder.pre_activations(frozen.mlp_inputs)
    slopes = transcoder.slopes(frozen.mlp_inputs) * (activations != 0)
    errors = frozen.mlp_outputs - transcoder.write(activations)
    probabilities = frozen.logits.softmax(-1)
    live: list[Tensor] = []

    def mlp(layer: int, normed: Stream) -> Stream:
        change = transcoder.pre_activations_at(layer, normed) - pre[layer]
        live.append(activations[layer] + slopes[layer] * change)
        return transcoder.write_at(layer, live) + errors[layer]

    effects = torch.zeros_like(activations)
    with torch.enable_grad():
        output = frozen.replay(mlp, frozen.embeddings.clone().requires_grad_()).logits[0]
        for position, token in logits:
            centred = output[position, token] - output[position].mean()
            gradients = torch.cat(torch.autograd.grad(centred, live, retain_graph=True))
            effects += probabilities[position, token].clamp(min=1e-6) * gradients.abs()
    return effects * activations.abs()
