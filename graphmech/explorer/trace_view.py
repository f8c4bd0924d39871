"""The explorer's data for the paper's trace."""

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from graphmech.api.trace import Trace
from graphmech.console import if_slow
from graphmech.measurements.cards import Card
from graphmech.tracing import Kind
from graphmech.tracing.attention import AttentionExplainer, HeadSplit, head_splits
from graphmech.tracing.pruning import Wire, cumulative_shares, scores_of_each

MAX_NODES = 500
"""Features and errors on the page, which bounds its size and its drawing time."""
_EXPLAINED_NODES = 150
_INPUTS, _OUTPUTS, _EXPLAINED, _TERMS = 10, 5, 2, 4


def trace_view(trace: Trace) -> dict[str, Any]:
    nodes, influence = trace.graph.nodes, trace.graph.influence
    shares = cumulative_shares(influence)
    always = nodes.of_kind(Kind.EMBEDDING) | nodes.of_kind(Kind.LOGIT)
    optional = (~always & (influence > 0)).nonzero()[:, 0]
    optional = optional[shares[optional].argsort()[:MAX_NODES]]
    kept = torch.cat([optional, always.nonzero()[:, 0]]).sort().values
    # A node is among the fewest that hold a share as soon as those above it fall short of it.
    needed_from = (shares - influence / influence.sum().clamp(min=1e-30)).round(decimals=4)
    top = max(6, int(100 * shares[optional].max())) if len(optional) == MAX_NODES else 100
    on_page = torch.zeros_like(always).index_fill(0, kept, True)
    thresholds = torch.arange(top + 1, dtype=torch.float64) / 100
    drawn = on_page[:, None] & (needed_from[:, None] < thresholds)
    links = _links(trace, kept)
    # Tokens hold the first part of the influence, so the slider starts where a feature appears.
    first = min(top, int(100 * needed_from[optional].min()) + 1) if len(optional) else 0
    explained = {*optional[:_EXPLAINED_NODES].tolist(), *nodes.where(Kind.LOGIT).tolist()}
    return {
        "least": first / 100,
        "threshold": min(max(trace.settings.node_threshold, first / 100), top / 100),
        "edgeThreshold": trace.settings.edge_threshold,
        "replacements": [round(one.replacement, 3) for one in scores_of_each(trace.graph, drawn)],
        "nodes": [_node(trace, node, float(needed_from[node])) for node in kept.tolist()],
        "links": links,
        "explainedNodes": _EXPLAINED_NODES,
        "looks": _explain(trace, links, explained),
    }


def _node(trace: Trace, node: int, needed_from: float) -> dict[str, Any]:
    found, card = trace.graph.nodes[node], trace.card(node)
    return {
        "id": node,
        "kind": found.kind.name.lower(),
        "position": found.position,
        "name": trace.describe(node),
        "activation": round(found.activation, 4),
        "influence": round(float(trace.graph.influence[node]), 6),
        "neededFrom": round(needed_from, 4),
        "card": card_view(card),
    }


def card_view(card: Card | None) -> dict[str, Any] | None:
    return asdict(card) | {"telling": card.is_telling} if card else None


def _links(trace: Trace, kept: Int[Tensor, " n"]) -> list[dict[str, Any]]:
    """Each node's strongest inputs and outputs among the kept nodes, strongest first."""
    graph = trace.graph
    weights = graph.among(kept).adjacency()
    totals = torch.ones(len(graph.nodes))
    for block in graph.inputs:
        totals[block.targets] = block.weights.abs().sum(0).clamp(min=1e-10)
    flow = (graph.influence + graph.logit_weights) / totals
    scores = weights.abs() * flow[kept, None]
    chosen = torch.zeros_like(scores, dtype=torch.bool)
    for dim, count in ((1, _INPUTS), (0, _OUTPUTS)):
        chosen.scatter_(dim, scores.topk(min(count, len(kept)), dim).indices, True)
    places = (chosen & (scores > 0)).nonzero().unbind(1)
    columns = (scores[places], kept[places[1]], kept[places[0]], weights[places])
    ranked = sorted(zip(*(c.tolist() for c in columns), strict=True), reverse=True)
    rounded = ((u, v, float(f"{w:.4g}"), float(f"{score:.3g}")) for score, u, v, w in ranked)
    return [Wire(*wire)._asdict() for wire in rounded]


def _explain(trace: Trace, links: list[dict[str, Any]], targets: set[int]) -> dict[str, Any]:
    """Mark each target's strongest inputs from other positions with the head that carried most of them.

    Returns the terms of those heads' scores.
    """
    position = trace.graph.nodes.position.tolist()
    by_source, taken = defaultdict(list), Counter[int]()
    for link in links:
        source, target = link["source"], link["target"]
        is_wanted = target in targets and taken[target] < _EXPLAINED
        if is_wanted and position[source] != position[target]:
            taken[target] += 1
            by_source[source].append(link)
    looks = set()
    for source, outgoing in if_slow(list(by_source.items()), "splitting edges by head"):
        splits = head_splits(trace.attribution, source, [link["target"] for link in outgoing])
        for link, split in zip(outgoing, splits, strict=True):
            layer, head, key = _main_carrier(split)
            look = (layer, head, position[link["target"]], key)
            looks.add(look)
            link["look"] = str(look)
            link["carried"] = round(float(split.by_head[layer, head]), 4)

    explainer = AttentionExplainer(trace.attribution)

    def side(node: int | None) -> dict[str, Any]:
        return {"name": trace.describe(node), "position": None if node is None else position[node]}

    heads = {}
    for look in if_slow(sorted(looks), "splitting attention scores"):
        terms = explainer.terms(*look)
        layer, head, query, key = look
        view: dict[str, Any] = {"layer": layer, "head": head, "query": query, "key": key}
        view |= {"score": round(terms.score, 3), "weight": round(terms.weight, 3)}
        view["terms"] = [
            {"query": side(query_node), "key": side(key_node), "value": round(value, 3)}
            for query_node, key_node, value in terms.strongest(_TERMS)
        ]
        heads[str(look)] = view
    return heads


def _main_carrier(split: HeadSplit) -> tuple[int, int, int]:
    layer, head = divmod(int(split.by_head.abs().argmax()), split.by_head.shape[1])
    return layer, head, int(split.by_key[layer, head].abs().argmax())
