"""Pruning and graph scores, as pure functions of an attribution graph."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.models.precision import full_float32
from graphmech.tracing.graph import AttributionGraph, Kind


class Wire(NamedTuple):
    source: int
    target: int
    weight: float
    score: float


@dataclass(frozen=True)
class PrunedGraph:
    """The nodes kept, and the edges kept as parallel lists of rows of the node table."""

    node_mask: Bool[Tensor, " node"]
    sources: Int[Tensor, " edge"]
    targets: Int[Tensor, " edge"]
    weights: Float[Tensor, " edge"]
    scores: Float[Tensor, " edge"]
    """The influence that flows along each edge."""

    @property
    def wires(self) -> list[Wire]:
        columns = self.sources, self.targets, self.weights, self.scores
        return list(map(Wire, *(column.tolist() for column in columns)))


class Scores(NamedTuple):
    replacement: float
    completeness: float


def cutoffs(scores: Float[Tensor, " n"], shares: list[float]) -> Float[Tensor, " share"]:
    """For each share, the least score among the fewest entries that hold that share of the total."""
    values = scores.numpy()
    ranked = np.sort(values[values > 0])[::-1]  # numpy's sort is several times faster than torch's
    if not len(ranked):
        return scores.new_full((len(shares),), torch.inf)
    running = ranked.cumsum(dtype=np.float64)
    return torch.from_numpy(ranked[running.searchsorted(np.array(shares) * running[-1])])


def top_share(scores: Float[Tensor, "*shape"], share: float) -> Bool[Tensor, "*shape"]:
    return scores >= cutoffs(scores.flatten(), [share])[0]


def cumulative_shares(scores: Float[Tensor, " n"]) -> Float[Tensor, " n"]:
    """The share of the total held by each entry and all those above it."""
    ranked, order = scores.double().sort(descending=True, stable=True)
    running = ranked.cumsum(0)
    return torch.empty_like(running).scatter(0, order, running / running[-1].clamp(min=1e-30))


def prune(graph: AttributionGraph, node_threshold: float, edge_threshold: float) -> PrunedGraph:
    for name, value in (("node", node_threshold), ("edge", edge_threshold)):
        if not 0 <= value <= 1:
            raise GraphmechError(f"the {name} threshold is {value}; use a share from 0 to 1")
    nodes = graph.nodes
    protected = nodes.of_kind(Kind.EMBEDDING) | nodes.of_kind(Kind.LOGIT)
    kept = (top_share(graph.influence, node_threshold) | protected).nonzero()[:, 0]
    small = graph.among(kept)
    flow = small.influence + small.logit_weights
    scores = [block.shares * flow[block.targets] for block in small.inputs]
    cutoff = cutoffs(torch.cat([block.flatten() for block in scores]), [edge_threshold])[0]
    columns = []
    for block, score in zip(small.inputs, scores, strict=True):
        source, column = (score >= cutoff).nonzero().unbind(1)
        found = (block.weights[source, column], score[source, column])
        columns.append((kept[source], kept[block.targets[column]], *found))
    sources, targets, weights, strengths = (torch.cat(c) for c in zip(*columns, strict=True))

    needs_input = nodes.of_kind(Kind.FEATURE)
    alive = torch.ones_like(sources, dtype=torch.bool)
    while True:
        has_output = torch.bincount(sources[alive], minlength=len(nodes)) > 0
        has_input = torch.bincount(targets[alive], minlength=len(nodes)) > 0
        mask = protected | (has_output & (has_input | ~needs_input))
        still = alive & mask[sources] & mask[targets]
        if torch.equal(still, alive):
            return PrunedGraph(mask, *(c[alive] for c in (sources, targets, weights, strengths)))
        alive = still


def graph_scores(graph: AttributionGraph, kept: Bool[Tensor, " node"] | None = None) -> Scores:
    """Features outside `kept` count as errors: influence stops at them."""
    everything = torch.ones(len(graph.nodes), dtype=torch.bool)
    return scores_of_each(graph, (everything if kept is None else kept)[:, None])[0]


@full_float32()
def scores_of_each(graph: AttributionGraph, kept: Bool[Tensor, "node choice"]) -> list[Scores]:
    nodes = graph.nodes
    is_error = nodes.of_kind(Kind.ERROR)[:, None] | (nodes.of_kind(Kind.FEATURE)[:, None] & ~kept)
    flow = graph.logit_weights[:, None].repeat(1, kept.shape[1])
    for block in reversed(graph.inputs):
        passed_on = flow[block.targets] * ~is_error[block.targets]
        flow[: len(block.weights)] += block.shares @ (passed_on)
    # What errors supply, weighted by each target's flow, is exactly the errors' own influence.
    errors, embeddings = (flow * is_error).sum(0), flow[nodes.of_kind(Kind.EMBEDDING)].sum(0)
    both = torch.stack([embeddings / (embeddings + errors), 1 - errors / flow.sum(0)], 1)
    return [Scores(*row) for row in both.tolist()]
