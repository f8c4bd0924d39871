"""A user's own kind of graph, and the checks on what it draws."""

import operator
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from graphmech.config.graph import OwnKind
from graphmech.config.targets import build, users_errors
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph


class GraphKind(ABC):
    """A user's own kind of fresh graph. docs/search.md has an example."""

    @abstractmethod
    def draw(self, nodes: Sequence[int], rng: random.Random) -> Graph:
        """One graph on some or all of `nodes`, which are labels in a random order."""


def build_kind(settings: OwnKind) -> GraphKind:
    return build("graph", settings.target, GraphKind)


def draw_checked(kind: GraphKind, nodes: Sequence[int], rng: random.Random) -> Graph:
    """Draws one graph, and gives its edges and asked pairs as tuples, whatever held them."""
    name = f"{type(kind).__name__}.draw"
    with users_errors():
        graph = kind.draw(list(nodes), rng)
        if not isinstance(graph, Graph):
            raise GraphmechError(f"{name} must return a graphmech.Graph")
        edges = _as_pairs(graph.edges, f"the edges from {name}")
        asked = _as_pairs(graph.asked, f"the asked pairs from {name}")
    if not set(chain(*edges, *asked)) <= set(nodes):
        raise GraphmechError(f"{name} must return a graphmech.Graph on the nodes that it is given")
    if len(set(edges)) < len(edges) or any(u == v for u, v in edges):
        raise GraphmechError(f"{name} gave an edge twice, or one from a node to itself; drop it")
    return Graph(edges, bool(graph.directed), asked)


def _as_pairs(pairs: Iterable[Any], what: str) -> tuple[Edge, ...]:
    try:
        return tuple((operator.index(u), operator.index(v)) for u, v in pairs)
    except (TypeError, ValueError):
        raise GraphmechError(
            f"{what} are not all pairs of nodes; write them as [(u, v), ...]"
        ) from None


def edges_as_set_by(settings: OwnKind, graph: Graph) -> list[Edge]:
    """`graph.directed` overrules the drawn graph, as it does a file."""
    if settings.directed is False:
        by_ends = {frozenset(edge): edge for edge in graph.edges}
        return list(by_ends.values())
    if settings.directed and not graph.directed:
        return list(graph.index)  # each edge runs both ways
    return list(graph.edges)
