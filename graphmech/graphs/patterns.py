"""Finds a small pattern, such as a triangle, in a graph.

A pattern's own nodes are called slots, and a match fills each slot with a different node of the graph.
The graph may have further edges among those nodes: a match need not be an induced subgraph.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from graphmech.graphs.graph import Edge, Graph

Match = tuple[int, ...]
"""The node in each slot. A partial match has only the first slots filled."""


@dataclass(frozen=True)
class Pattern:
    """Edges between the slots 0, 1, 2, ... Each slot but the first has an edge with an earlier one."""

    edges: tuple[Edge, ...]

    @cached_property
    def size(self) -> int:
        """Returns the number of slots."""
        return 1 + max(max(edge) for edge in self.edges)

    @cached_property
    def links(self) -> list[list[Edge]]:
        """Returns, for each slot, the edges that join it to earlier slots."""
        return [[edge for edge in self.edges if max(edge) == slot] for slot in range(self.size)]

    def matches(self, graph: Graph) -> list[Match]:
        """Returns every match. A symmetric pattern matches the same nodes in several orders."""
        matches: list[Match] = [(node,) for node in graph.nodes]
        for _ in range(1, self.size):
            matches = [longer for match in matches for longer in self._extend(graph, match)]
        return matches

    def random_match(self, graph: Graph, rng: random.Random) -> Match | None:
        """Fills the slots one by one at random, and returns None if that meets a dead end.

        It never backtracks, so a try costs the same in a graph of any size.
        """
        match: Match = (rng.choice(graph.nodes),)
        while len(match) < self.size:
            longer_matches = list(self._extend(graph, match))
            if not longer_matches:
                return None
            match = rng.choice(longer_matches)
        return match

    def _extend(self, graph: Graph, partial_match: Match) -> Iterator[Match]:
        """Yields every way to fill the next slot of a partial match."""
        next_slot = len(partial_match)
        # One of the slot's edges gives the candidates, and the others must then be in the graph too.
        (source_slot, target_slot), *other_edges = self.links[next_slot]
        if target_slot == next_slot:
            candidates = graph.successors[partial_match[source_slot]]
        else:
            candidates = graph.predecessors[partial_match[target_slot]]
        for node in candidates:
            if node in partial_match:
                continue
            match = (*partial_match, node)
            if all((match[u], match[v]) in graph.index for u, v in other_edges):
                yield match
