"""Find a small pattern in a graph. A match may have further edges among its nodes."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from graphmech.graphs.graph import Edge, Graph

Match = tuple[int, ...]


@dataclass(frozen=True)
class Pattern:
    """Edges between slots 0, 1, 2, ... Each slot but the first touches an earlier one."""

    edges: tuple[Edge, ...]

    @cached_property
    def size(self) -> int:
        return 1 + max(max(edge) for edge in self.edges)

    @cached_property
    def links(self) -> list[list[Edge]]:
        """For each slot, its edges to earlier slots."""
        return [[edge for edge in self.edges if max(edge) == slot] for slot in range(self.size)]

    def matches(self, graph: Graph) -> list[Match]:
        """Every assignment of nodes to slots. A symmetric pattern gives several for one node set."""
        partial: list[Match] = [(node,) for node in graph.nodes]
        for _ in range(1, self.size):
            partial = [(*start, node) for start in partial for node in self._options(graph, start)]
        return partial

    def random_match(self, graph: Graph, rng: random.Random) -> Match | None:
        """One greedy try, which costs the same in a graph of any size."""
        match: Match = (rng.choice(graph.nodes),)
        while len(match) < self.size:
            options = list(self._options(graph, match))
            if not options:
                return None
            match = (*match, rng.choice(options))
        return match

    def _options(self, graph: Graph, start: Sequence[int]) -> Iterator[int]:
        slot = len(start)
        (a, b), *others = self.links[slot]
        for node in graph.successors[start[a]] if b == slot else graph.predecessors[start[b]]:
            if node not in start:
                nodes = (*start, node)
                if all((nodes[a], nodes[b]) in graph.index for a, b in others):
                    yield node
