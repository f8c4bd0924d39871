"""Condenses a pruned attribution graph into about a dozen boxes, for `trace.summary()`.

A box gathers the nodes at one depth whose tokens play one role in the prompt. The roles are coarse: the
evidence, which is the edges that make the next token right, the other edges, the query, and the answer.
Here "edge" means an edge of the prompt's graph, and "link" one of the attribution graph.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphmech.measurements.cards import Card
from graphmech.tasks import Evidence
from graphmech.tasks.roles import Token
from graphmech.tracing import AttributionGraph, Kind
from graphmech.tracing.pruning import PrunedGraph

ROLES = ("evidence edges", "other edges", "query", "answer so far")
_ROLE_OF_SEGMENT = {
    "list": "other edges",
    "query": "query",
    "thoughts": "query",  # pause tokens, which end the prompt; latent thoughts are never traced
    "answer": "answer so far",
    "scratchpad": "answer so far",
}
_INPUTS, _LOWER_LAYERS, _UPPER_LAYERS, _OUTPUT = range(4)
"""The values of `Box.depth`."""
_LABELS_PER_BOX = 3
_MIN_TOTAL_INFLUENCE = 1e-30
"""Keeps a graph with no influence from dividing by zero."""

CardOf = Callable[[int], Card | None]
"""Returns the dashboard of a node's feature, or None if it has none."""


class Box(NamedTuple):
    """A group of an attribution graph's nodes.

    Attributes:
        role: One of `ROLES`, or "errors" or "output".
        depth: 0 for embeddings and errors, 1 and 2 for features of the lower and upper half of the
            layers, and 3 for the logits.
        title: Its name in a picture, such as "query: layers 1–2".
        nodes: Its rows of `trace.graph.nodes`.
        influence: Its share of the whole graph's influence.
        labels: The feature labels that hold most of that influence.
    """

    role: str
    depth: int
    title: str
    nodes: list[int]
    influence: float
    labels: list[str]


class Summary(NamedTuple):
    """An attribution graph as a few boxes, and the influence that flows between them.

    Attributes:
        boxes: The groups of nodes.
        flows: Triples of a source box's index, a target box's index, and the influence along the
            pruned graph's links between them.
    """

    boxes: list[Box]
    flows: list[tuple[int, int, float]]


class _BoxKey(NamedTuple):
    """What the nodes of one box have in common."""

    role: str
    depth: int
    title: str


def summarize(
    graph: AttributionGraph,
    pruned: PrunedGraph,
    tokens: Sequence[Token],
    evidence: Evidence | None,
    card_of: CardOf,
) -> Summary:
    """Returns the boxes of all the nodes that a link of the pruned graph touches, with their flows."""
    total_influence = graph.influence.sum().clamp(min=_MIN_TOTAL_INFLUENCE)
    shares = (graph.influence / total_influence).tolist()
    boxes = []
    for key, nodes in _group_nodes(graph, pruned, tokens, evidence).items():
        influence = sum(shares[node] for node in nodes)
        labels = _top_labels(nodes, shares, card_of)
        boxes.append(Box(key.role, key.depth, key.title, nodes, influence, labels))
    return Summary(boxes, _flows_between(boxes, pruned))


def _group_nodes(
    graph: AttributionGraph, pruned: PrunedGraph, tokens: Sequence[Token], evidence: Evidence | None
) -> dict[_BoxKey, list[int]]:
    # Logit nodes sit just above the last layer, so their layer is the number of layers.
    layer_count = int(graph.nodes.layer.max())
    linked_nodes = {*pruned.sources.tolist(), *pruned.targets.tolist()}
    groups = defaultdict(list)
    for index in sorted(linked_nodes):
        node = graph.nodes[index]
        role = _coarse_role(tokens[node.position], evidence)
        groups[_box_key(node.kind, node.layer, role, layer_count)].append(index)
    return groups


def _coarse_role(token: Token, evidence: Evidence | None) -> str:
    if evidence is not None and token.edge in evidence.edges:
        return "evidence edges"
    return _ROLE_OF_SEGMENT[token.role.segment]


def _box_key(kind: int, layer: int, role: str, layer_count: int) -> _BoxKey:
    """Returns the box for a node of that kind and layer, at a token of that role."""
    if kind == Kind.LOGIT:
        return _BoxKey("output", _OUTPUT, "output")
    if kind == Kind.ERROR:
        return _BoxKey("errors", _INPUTS, "unexplained")
    if kind == Kind.EMBEDDING:
        return _BoxKey(role, _INPUTS, f"{role}: tokens")
    lower_count = max(1, layer_count // 2)
    if layer < lower_count:
        return _BoxKey(role, _LOWER_LAYERS, f"{role}: {_name_layers(1, lower_count)}")
    return _BoxKey(role, _UPPER_LAYERS, f"{role}: {_name_layers(lower_count + 1, layer_count)}")


def _name_layers(first: int, last: int) -> str:
    return f"layer {first}" if first == last else f"layers {first}–{last}"


def _top_labels(nodes: Sequence[int], shares: Sequence[float], card_of: CardOf) -> list[str]:
    """Returns the feature labels with most influence among the nodes, of those that beat chance."""
    share_by_label: dict[str, float] = defaultdict(float)
    for node in nodes:
        card = card_of(node)
        if card is not None and card.is_telling:
            share_by_label[card.label] += shares[node]
    return [label for label, _ in Counter(share_by_label).most_common(_LABELS_PER_BOX)]


def _flows_between(boxes: Sequence[Box], pruned: PrunedGraph) -> list[tuple[int, int, float]]:
    """Returns the summed scores of the links from each box to each other box."""
    box_of_node = {node: index for index, box in enumerate(boxes) for node in box.nodes}
    flows: dict[tuple[int, int], float] = defaultdict(float)
    for source_node, target_node, _weight, score in pruned.wires:
        source_box, target_box = box_of_node[source_node], box_of_node[target_node]
        if source_box != target_box:
            flows[source_box, target_box] += score
    return [(source_box, target_box, flow) for (source_box, target_box), flow in flows.items()]
