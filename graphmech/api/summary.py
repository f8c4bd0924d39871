"""A pruned graph in about a dozen boxes: its nodes grouped by token role and by depth."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphmech.measurements.cards import Card
from graphmech.tasks import Evidence
from graphmech.tasks.roles import Token
from graphmech.tracing import AttributionGraph, Kind
from graphmech.tracing.pruning import PrunedGraph

_BY_SEGMENT = {"list": "other edges", "query": "query", "answer": "answer so far"}
ROLES = ("evidence edges", *_BY_SEGMENT.values())
_BY_SEGMENT["scratchpad"] = _BY_SEGMENT["answer"]
_LABELS_PER_BOX = 3


class Box(NamedTuple):
    role: str
    """One of `ROLES`, or "errors" or "output"."""
    depth: int
    """0 for tokens, 1 and 2 for features of the lower and upper layers, 3 for the output."""
    title: str
    nodes: list[int]
    influence: float
    """Its share of the whole graph's."""
    labels: list[str]
    """The card labels that hold most of that influence."""


class Summary(NamedTuple):
    boxes: list[Box]
    flows: list[tuple[int, int, float]]
    """(from box, to box, the influence along the kept edges between them)"""


def summarize(
    graph: AttributionGraph,
    pruned: PrunedGraph,
    tokens: Sequence[Token],
    evidence: Evidence | None,
    card_of: Callable[[int], Card | None],
) -> Summary:
    layers = int(graph.nodes.layer.max())
    lower = max(1, layers // 2)
    bands = [
        f"layer {first}" if first == last else f"layers {first}–{last}"
        for first, last in ((1, lower), (lower + 1, layers))
    ]
    linked = {*pruned.sources.tolist(), *pruned.targets.tolist()}
    members = defaultdict(list)
    for node in sorted(linked):
        found = graph.nodes[node]
        token = tokens[found.position]
        is_evidence = evidence and token.edge in evidence.edges
        role = ROLES[0] if is_evidence else _BY_SEGMENT[token.role.segment]
        if found.kind == Kind.LOGIT:
            members["output", 3, "output"].append(node)
        elif found.kind == Kind.ERROR:
            members["errors", 0, "unexplained"].append(node)
        elif found.kind == Kind.EMBEDDING:
            members[role, 0, f"{role}: tokens"].append(node)
        else:
            upper = found.layer >= lower
            members[role, 1 + upper, f"{role}: {bands[upper]}"].append(node)

    shares = (graph.influence / graph.influence.sum().clamp(min=1e-30)).tolist()
    boxes: list[Box] = []
    box_of = {}
    for (role, depth, title), nodes in members.items():
        weight: dict[str, float] = defaultdict(float)
        for node in nodes:
            box_of[node] = len(boxes)
            if (card := card_of(node)) and card.is_telling:
                weight[card.label] += shares[node]
        labels = [label for label, _ in Counter(weight).most_common(_LABELS_PER_BOX)]
        boxes.append(Box(role, depth, title, nodes, sum(shares[node] for node in nodes), labels))
    flows: dict[tuple[int, int], float] = defaultdict(float)
    for source, target, _, score in pruned.wires:
        flows[box_of[source], box_of[target]] += score
    return Summary(boxes, [(a, b, flow) for (a, b), flow in flows.items() if a != b])
