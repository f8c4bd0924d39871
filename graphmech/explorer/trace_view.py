"""The data behind the page's tab of the attribution graph, which `assets/trace.js` shows.

A whole graph is too large for a page, so this picks the most influential nodes and the strongest links.
The page has a slider for a threshold, and draws the fewest nodes that hold that share of all influence.
Embeddings and logits are always drawn. Features and errors are "optional": the slider can hide them.

A link between two positions passes through attention. For the most important of those, the page names
the head that carried most of it, and splits that head's attention score into query × key terms.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.api.trace import Trace
from graphmech.console import with_progress_if_slow
from graphmech.measurements.cards import Card
from graphmech.tracing import AttributionGraph, Kind
from graphmech.tracing.attention import AttentionExplainer, HeadSplit, head_splits
from graphmech.tracing.pruning import WeightedLink, cumulative_shares, graph_scores_by_mask

# These bound the page's size, and the time that it takes to build and to draw.
_MAX_OPTIONAL_NODES = 500
_MAX_INPUTS_PER_NODE = 10
_MAX_OUTPUTS_PER_NODE = 5
_MAX_EXPLAINED_NODES = 150
_MAX_EXPLAINED_INPUTS_PER_NODE = 2
_MAX_TERMS_PER_SCORE = 4

_MIN_SLIDER_END = 6
"""The slider goes up to at least this many percent, however thinly the influence is spread."""


class _AttentionEntry(NamedTuple):
    """One entry of one head's attention pattern. The page's data calls it a look."""

    layer: int
    head: int
    query: int
    key: int

    @property
    def id(self) -> str:
        return str(tuple(self))


class _Carrier(NamedTuple):
    """The attention that carries most of a link, and how much of the link's weight its head carries."""

    entry: _AttentionEntry
    weight: float


def trace_view(trace: Trace) -> dict[str, Any]:
    """Returns the page's nodes and links, the slider's range, and the attention behind some links."""
    graph = trace.graph
    # For each node, the share of all influence that it and the stronger nodes hold together.
    cumulative = cumulative_shares(graph.influence)
    is_always_drawn = graph.nodes.of_kind(Kind.EMBEDDING) | graph.nodes.of_kind(Kind.LOGIT)
    candidates = (~is_always_drawn & (graph.influence > 0)).nonzero()[:, 0]
    optional = candidates[cumulative[candidates].argsort()[:_MAX_OPTIONAL_NODES]]  # strongest first
    on_page = torch.cat([optional, is_always_drawn.nonzero()[:, 0]]).sort().values

    # A node is needed once the threshold exceeds the share that the stronger nodes hold without it.
    node_shares = graph.influence / graph.influence.sum().clamp(min=1e-30)
    needed_from = (cumulative - node_shares).round(decimals=4)
    min_percent, max_percent = _slider_range(cumulative[optional], needed_from[optional])
    threshold = min(max(trace.settings.node_threshold, min_percent / 100), max_percent / 100)

    links = _strongest_links(graph, on_page)
    logits = graph.nodes.where(Kind.LOGIT)
    explained_nodes = {*optional[:_MAX_EXPLAINED_NODES].tolist(), *logits.tolist()}
    carriers = _carriers(trace, _links_to_explain(graph, links, explained_nodes))
    return {
        "least": min_percent / 100,
        "threshold": threshold,
        "edgeThreshold": trace.settings.edge_threshold,
        "replacements": _replacement_by_percent(graph, on_page, needed_from, max_percent),
        "nodes": [_node_view(trace, node, float(needed_from[node])) for node in on_page.tolist()],
        "links": [_link_view(link, carriers.get(link)) for link in links],
        "explainedNodes": _MAX_EXPLAINED_NODES,
        "looks": _attention_views(trace, {carrier.entry for carrier in carriers.values()}),
    }


def feature_card_view(card: Card | None) -> dict[str, Any] | None:
    """Returns a feature's label and top examples. `telling` is whether the label clearly beats chance."""
    if card is None:
        return None
    return {**asdict(card), "telling": card.is_telling}


def _slider_range(
    cumulative: Float[Tensor, " optional"], needed_from: Float[Tensor, " optional"]
) -> tuple[int, int]:
    """Returns the slider's lowest and highest threshold, in percent."""
    if len(cumulative) == 0:
        return 0, 100
    max_percent = 100
    if len(cumulative) == _MAX_OPTIONAL_NODES:
        # A higher threshold would need nodes that are not on the page.
        max_percent = max(_MIN_SLIDER_END, int(100 * cumulative.max()))
    # Embeddings hold the first part of the influence. The slider starts where another node appears.
    first_node_appears = int(100 * needed_from.min()) + 1
    return min(first_node_appears, max_percent), max_percent


def _replacement_by_percent(
    graph: AttributionGraph,
    on_page: Int[Tensor, " on_page"],
    needed_from: Float[Tensor, " node"],
    max_percent: int,
) -> list[float]:
    """Returns the replacement score of the nodes that are drawn at 0%, at 1%, and so on."""
    is_on_page = torch.zeros(len(graph.nodes), dtype=torch.bool)
    is_on_page[on_page] = True
    thresholds = torch.arange(max_percent + 1, dtype=torch.float64) / 100
    is_drawn = is_on_page[:, None] & (needed_from[:, None] < thresholds)  # [node, threshold]
    return [round(scores.replacement, 3) for scores in graph_scores_by_mask(graph, is_drawn)]


def _node_view(trace: Trace, node: int, needed_from: float) -> dict[str, Any]:
    record = trace.graph.nodes[node]
    return {
        "id": node,
        "kind": record.kind.name.lower(),
        "position": record.position,
        "name": trace.describe(node),
        "activation": round(record.activation, 4),
        "influence": round(float(trace.graph.influence[node]), 6),
        "neededFrom": round(needed_from, 4),
        "card": feature_card_view(trace.card(node)),
    }


def _strongest_links(
    graph: AttributionGraph, on_page: Int[Tensor, " on_page"]
) -> list[WeightedLink]:
    """Returns each node's strongest inputs and outputs among the page's nodes, strongest first.

    A link's score is the influence that flows along it. Each node's influence is divided among all its
    inputs in the whole graph, in proportion to their absolute weights.
    """
    total_input_weight = torch.ones(len(graph.nodes))
    for block in graph.inputs:
        # A block's weights are [source, target].
        total_input_weight[block.targets] = block.weights.abs().sum(0).clamp(min=1e-10)
    # Influence flows back from the logits. They receive none, and start with their probabilities.
    influence_to_divide = graph.influence + graph.logit_weights
    influence_per_weight = influence_to_divide / total_input_weight
    weights = graph.subgraph(on_page).adjacency()  # [target, source]
    scores = weights.abs() * influence_per_weight[on_page, None]

    top_inputs = scores.topk(min(_MAX_INPUTS_PER_NODE, len(on_page)), dim=1).indices
    top_outputs = scores.topk(min(_MAX_OUTPUTS_PER_NODE, len(on_page)), dim=0).indices
    is_chosen = torch.zeros_like(scores, dtype=torch.bool)
    is_chosen.scatter_(1, top_inputs, True)
    is_chosen.scatter_(0, top_outputs, True)
    targets, sources = (is_chosen & (scores > 0)).nonzero().unbind(1)

    links = map(
        WeightedLink,
        on_page[sources].tolist(),
        on_page[targets].tolist(),
        weights[targets, sources].tolist(),
        scores[targets, sources].tolist(),
    )
    return sorted(links, key=lambda link: (link.score, link.source, link.target), reverse=True)


def _link_view(link: WeightedLink, carrier: _Carrier | None) -> dict[str, Any]:
    view: dict[str, Any] = {
        "source": link.source,
        "target": link.target,
        # A few significant digits keep the page small.
        "weight": float(f"{link.weight:.4g}"),
        "score": float(f"{link.score:.3g}"),
    }
    if carrier is not None:
        view["look"] = carrier.entry.id
        view["carried"] = round(carrier.weight, 4)
    return view


def _links_to_explain(
    graph: AttributionGraph, links: Sequence[WeightedLink], targets: set[int]
) -> list[WeightedLink]:
    """Returns each target's strongest inputs from other positions. The links come strongest first."""
    positions = graph.nodes.position.tolist()
    chosen = []
    chosen_per_target: Counter[int] = Counter()
    for link in links:
        crosses_positions = positions[link.source] != positions[link.target]
        has_room = chosen_per_target[link.target] < _MAX_EXPLAINED_INPUTS_PER_NODE
        if link.target in targets and crosses_positions and has_room:
            chosen.append(link)
            chosen_per_target[link.target] += 1
    return chosen


def _carriers(trace: Trace, links: Sequence[WeightedLink]) -> dict[WeightedLink, _Carrier]:
    """Returns, for each link, the attention that carries most of it."""
    # All the links from one source are split by head in a single pass.
    links_by_source = defaultdict(list)
    for link in links:
        links_by_source[link.source].append(link)

    carriers = {}
    for source, outgoing in with_progress_if_slow(
        list(links_by_source.items()), "splitting edges by head"
    ):
        splits = head_splits(trace.attribution, source, [link.target for link in outgoing])
        for link, split in zip(outgoing, splits, strict=True):
            carriers[link] = _main_carrier(split, query=trace.graph.nodes[link.target].position)
    return carriers


def _main_carrier(split: HeadSplit, query: int) -> _Carrier:
    """Returns the head that carries most of a link, with the key position from which it takes most."""
    _, heads_per_layer = split.by_head.shape
    layer, head = divmod(int(split.by_head.abs().argmax()), heads_per_layer)
    key = int(split.by_key[layer, head].abs().argmax())
    return _Carrier(_AttentionEntry(layer, head, query, key), float(split.by_head[layer, head]))


def _attention_views(trace: Trace, entries: set[_AttentionEntry]) -> dict[str, Any]:
    """Returns each entry's attention score, its weight and its largest query × key terms, by its id."""
    explainer = AttentionExplainer(trace.attribution)
    views = {}
    for entry in with_progress_if_slow(sorted(entries), "splitting attention scores"):
        terms = explainer.terms(entry.layer, entry.head, entry.query, entry.key)
        largest_terms = [
            {
                "query": _factor_view(trace, query_node),
                "key": _factor_view(trace, key_node),
                "value": round(value, 3),
            }
            for query_node, key_node, value in terms.strongest(_MAX_TERMS_PER_SCORE)
        ]
        views[entry.id] = {
            **entry._asdict(),
            "score": round(terms.score, 3),
            "weight": round(terms.weight, 3),
            "terms": largest_terms,
        }
    return views


def _factor_view(trace: Trace, node: int | None) -> dict[str, Any]:
    """Returns the name and position of one factor of a query × key term. None stands for a bias."""
    position = None if node is None else trace.graph.nodes[node].position
    return {"name": trace.describe(node), "position": position}
