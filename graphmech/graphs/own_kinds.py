"""A user's own generator of fresh graphs, and the checks on the graphs that it returns."""

import operator
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from graphmech.config.graph import OwnKind
from graphmech.config.targets import build, users_errors
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph, smaller_first


class GraphKind(ABC):
    """The base class of a user's generator of fresh graphs. docs/search.md has an example."""

    @abstractmethod
    def draw(self, nodes: Sequence[int], rng: random.Random) -> Graph:
        """Returns one random graph on some or all of `nodes`, which come in a random order."""


def build_kind(settings: OwnKind) -> GraphKind:
    """Returns an instance of the class that `graph._target_` names."""
    return build("graph", settings.target, GraphKind)


def draw_checked(kind: GraphKind, nodes: Sequence[int], rng: random.Random) -> Graph:
    """Returns one graph from the user's generator, or raises if it is not a valid one.

    The user may give edges as lists or arrays. Here they become tuples of plain integers.
    """
    method = f"{type(kind).__name__}.draw"
    with users_errors():
        graph = kind.draw(list(nodes), rng)
        if not isinstance(graph, Graph):
            raise GraphmechError(f"{method} must return a graphmech.Graph")
        edges = _as_integer_pairs(graph.edges, f"the edges from {method}")
        asked = _as_integer_pairs(graph.asked, f"the asked pairs from {method}")

    used_nodes = set(chain(*edges, *asked))
    if not used_nodes <= set(nodes):
        raise GraphmechError(
            f"{method} must return a graphmech.Graph on the nodes that it is given"
        )
    # An undirected edge may come once each way round, since `with_direction` merges the two.
    has_repeat = len(set(edges)) < len(edges)
    has_self_loop = any(u == v for u, v in edges)
    if has_repeat or has_self_loop:
        raise GraphmechError(f"{method} gave an edge twice, or one from a node to itself; drop it")
    return Graph(edges, bool(graph.directed), asked)


def _as_integer_pairs(pairs: Iterable[Any], description: str) -> tuple[Edge, ...]:
    try:
        return tuple((operator.index(u), operator.index(v)) for u, v in pairs)
    except (TypeError, ValueError):
        raise GraphmechError(
            f"{description} are not all pairs of nodes; write them as [(u, v), ...]"
        ) from None


def with_direction(graph: Graph, directed: bool | None) -> Graph:
    """Returns the user's graph made directed or undirected, as the config's `directed` says.

    False   An edge that comes both ways round is kept once.
    True    An undirected graph gets each of its edges both ways round.
    None    The edges are taken as directed, just as they are listed. A job never passes this, since
            it fills in an unset `directed` from the generator's graphs before it starts.
    """
    if directed is None:
        return Graph(graph.edges, True, graph.asked)
    if directed:
        edges = graph.edges if graph.directed else tuple(graph.index)  # the index has both ways
        return Graph(edges, True, graph.asked)
    unique_edges = {smaller_first(edge): edge for edge in graph.edges}
    return Graph(tuple(unique_edges.values()), False, graph.asked)
