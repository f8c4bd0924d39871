"""Cutting an attribution graph down to what matters, and scoring how much of the model it explains.

A full graph has thousands of nodes, and an edge between almost any two. But a few of them hold most of
the influence on the logits (see `graph.py`). `prune` keeps those, in three stages:

1. It keeps the fewest nodes that hold the share `node_threshold` of all influence.
2. Among those, it keeps the fewest edges that carry the share `edge_threshold` of the influence.
3. It drops the nodes that this has left dangling, with no way out or no way in.

A graph is also only as good as its transcoder, since influence that ends at an error node is not
explained. `graph_scores` measures that, by the two scores of Ameisen et al. (2025).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.models.precision import full_float32
from graphmech.tracing.graph import AttributionGraph, Kind, Nodes


class WeightedLink(NamedTuple):
    """One edge of a pruned graph. `PrunedGraph` describes the fields."""

    source: int
    target: int
    weight: float
    score: float


@dataclass(frozen=True)
class PrunedGraph:
    """The nodes and edges that pruning kept. Nodes are named by their rows in the full graph's table."""

    node_mask: Bool[Tensor, " node"]
    sources: Int[Tensor, " edge"]
    targets: Int[Tensor, " edge"]
    weights: Float[Tensor, " edge"]
    """Each edge's signed weight."""
    scores: Float[Tensor, " edge"]
    """The influence that flows along each edge."""

    @property
    def wires(self) -> list[WeightedLink]:
        """The same edges, one by one."""
        columns = (self.sources, self.targets, self.weights, self.scores)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [WeightedLink(*row) for row in rows]


class _EdgeList(NamedTuple):
    """The edges of a `PrunedGraph`, before its nodes are settled."""

    sources: Int[Tensor, " edge"]
    targets: Int[Tensor, " edge"]
    weights: Float[Tensor, " edge"]
    scores: Float[Tensor, " edge"]


class Scores(NamedTuple):
    """How much of the prediction a graph explains. Both are 1 where no error node has any influence."""

    replacement: float
    """The share of the logits' influence that goes all the way back to embeddings, and not to errors."""
    completeness: float
    """The share of the nodes' inputs that is not from errors, with each node weighted by its influence."""


def cutoffs(scores: Float[Tensor, " n"], shares: list[float]) -> Float[Tensor, " share"]:
    """Returns, for each share, the highest threshold that still lets that share of the total through.

    For the scores [5, 3, 1, 1], the share 0.5 gives 5, and 0.7 gives 3. If no score is positive, the
    threshold is infinite.
    """
    values = scores.numpy()  # numpy's sort is several times faster than torch's
    descending = np.sort(values[values > 0])[::-1]
    if not len(descending):
        return scores.new_full((len(shares),), torch.inf)
    running_totals = descending.cumsum(dtype=np.float64)
    last_needed = running_totals.searchsorted(np.array(shares) * running_totals[-1])
    return torch.from_numpy(descending[last_needed])


def top_share(scores: Float[Tensor, "*shape"], share: float) -> Bool[Tensor, "*shape"]:
    """Marks the fewest entries that together hold `share` of the total, and any that tie with them."""
    return scores >= cutoffs(scores.flatten(), [share])[0]


def cumulative_shares(scores: Float[Tensor, " n"]) -> Float[Tensor, " n"]:
    """Returns the share of the total that each entry holds, together with all that rank above it.

    The scores [3, 5, 2] give [0.8, 0.5, 1].
    """
    descending, order = scores.double().sort(descending=True, stable=True)
    running_totals = descending.cumsum(0)
    shares = running_totals / running_totals[-1].clamp(min=1e-30)
    return torch.empty_like(shares).scatter(0, order, shares)


def prune(graph: AttributionGraph, node_threshold: float, edge_threshold: float) -> PrunedGraph:
    """Returns the nodes and edges that hold these shares of the influence. Embeddings and logits stay."""
    for name, value in (("node", node_threshold), ("edge", edge_threshold)):
        if not 0 <= value <= 1:
            raise GraphmechError(f"the {name} threshold is {value}; use a share from 0 to 1")
    is_kept = top_share(graph.influence, node_threshold) | _is_always_kept(graph.nodes)
    edges = _strongest_edges(graph, is_kept.nonzero()[:, 0], edge_threshold)
    return _without_dangling_nodes(graph.nodes, edges)


def _is_always_kept(nodes: Nodes) -> Bool[Tensor, " node"]:
    return nodes.of_kind(Kind.EMBEDDING) | nodes.of_kind(Kind.LOGIT)


def _strongest_edges(
    graph: AttributionGraph, kept_nodes: Int[Tensor, " n"], share: float
) -> _EdgeList:
    """Returns the fewest edges among the kept nodes that carry `share` of the influence between them."""
    subgraph = graph.subgraph(kept_nodes)
    influence = subgraph.influence + subgraph.logit_weights
    scores_by_layer = [edges.shares * influence[edges.targets] for edges in subgraph.inputs]
    all_scores = torch.cat([scores.flatten() for scores in scores_by_layer])
    [threshold] = cutoffs(all_scores, [share])

    sources, targets, weights, kept_scores = [], [], [], []
    for edges, scores in zip(subgraph.inputs, scores_by_layer, strict=True):
        rows, columns = (scores >= threshold).nonzero().unbind(1)
        # `kept_nodes` turns the subgraph's numbering back into the full graph's.
        sources.append(kept_nodes[rows])
        targets.append(kept_nodes[edges.targets[columns]])
        weights.append(edges.weights[rows, columns])
        kept_scores.append(scores[rows, columns])
    return _EdgeList(
        torch.cat(sources), torch.cat(targets), torch.cat(weights), torch.cat(kept_scores)
    )


def _without_dangling_nodes(nodes: Nodes, edges: _EdgeList) -> PrunedGraph:
    """Drops each feature or error that has no outgoing edge, and each feature that has no incoming one.

    A node's edges go with it, which may leave others dangling. So this repeats until nothing changes.
    """
    is_always_kept = _is_always_kept(nodes)
    needs_no_input = ~nodes.of_kind(Kind.FEATURE)
    while True:
        has_output = torch.bincount(edges.sources, minlength=len(nodes)) > 0
        has_input = torch.bincount(edges.targets, minlength=len(nodes)) > 0
        node_mask = is_always_kept | (has_output & (has_input | needs_no_input))
        has_both_ends = node_mask[edges.sources] & node_mask[edges.targets]
        if has_both_ends.all():
            return PrunedGraph(node_mask, edges.sources, edges.targets, edges.weights, edges.scores)
        edges = _EdgeList(*(column[has_both_ends] for column in edges))


def graph_scores(graph: AttributionGraph, kept: Bool[Tensor, " node"] | None = None) -> Scores:
    """Returns the graph's replacement and completeness scores. Features outside `kept` count as errors."""
    if kept is None:
        kept = torch.ones(len(graph.nodes), dtype=torch.bool)
    return graph_scores_by_mask(graph, kept[:, None])[0]


@full_float32()
def graph_scores_by_mask(graph: AttributionGraph, kept: Bool[Tensor, "node mask"]) -> list[Scores]:
    """Returns `graph_scores` for several masks at once, which are the columns of `kept`.

    The graph should be fully expanded. Influence that stops at a feature with no incoming edges counts
    neither for the embeddings nor for the errors.
    """
    nodes = graph.nodes
    is_dropped_feature = nodes.of_kind(Kind.FEATURE)[:, None] & ~kept
    is_error = nodes.of_kind(Kind.ERROR)[:, None] | is_dropped_feature

    # This is the sweep of `influence_on`, except that a dropped feature hands nothing on.
    influence = graph.logit_weights[:, None].repeat(1, kept.shape[1])
    for edges in reversed(graph.inputs):
        handed_on = influence[edges.targets] * ~is_error[edges.targets]
        influence[: edges.source_count] += edges.shares @ handed_on

    of_errors = (influence * is_error).sum(0)
    of_embeddings = influence[nodes.of_kind(Kind.EMBEDDING)].sum(0)
    replacement = of_embeddings / (of_embeddings + of_errors)
    # Completeness needs the sum, over all nodes, of influence times the share of input from errors.
    # That is just what the nodes have handed to the errors, so it is the errors' own influence.
    completeness = 1 - of_errors / influence.sum(0)
    return [Scores(*pair) for pair in zip(replacement.tolist(), completeness.tolist(), strict=True)]
