"""A light graph type. Training draws thousands a second, which networkx is too slow for."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

Edge = tuple[int, int]


@dataclass(frozen=True)
class Graph:
    """Edges between world nodes, in the order in which a prompt lists them."""

    edges: tuple[Edge, ...]
    directed: bool = True
    asked: tuple[Edge, ...] = field(default=(), compare=False, repr=False)
    """The pairs of a start and a goal that it was made for, if it was made for any."""

    @property
    def arrow(self) -> str:
        """What joins an edge's nodes in text."""
        return "→" if self.directed else "–"

    @cached_property
    def index(self) -> dict[Edge, int]:
        """Where each walkable edge is listed. An undirected edge is there both ways round."""
        index = {edge: place for place, edge in enumerate(self.edges)}
        if not self.directed:
            index |= {(v, u): place for place, (u, v) in enumerate(self.edges)}
        return index

    @cached_property
    def nodes(self) -> tuple[int, ...]:
        return tuple(sorted({node for edge in self.edges for node in edge}))

    @cached_property
    def successors(self) -> dict[int, list[int]]:
        return self._adjacency(self.index)

    @cached_property
    def predecessors(self) -> dict[int, list[int]]:
        return self._adjacency((v, u) for u, v in self.index)

    def _adjacency(self, pairs: Iterable[Edge]) -> dict[int, list[int]]:
        adjacency: dict[int, list[int]] = {node: [] for node in self.nodes}
        for u, v in pairs:
            adjacency[u].append(v)
        return adjacency

    @cached_property
    def _distances(self) -> dict[int, dict[int, int]]:
        return {}

    def distances_to(self, goal: int) -> dict[int, int]:
        """Hops from every node that can reach `goal`."""
        if goal not in self._distances:
            self._distances[goal] = self.search_back(goal)
        return self._distances[goal]

    def search_back(self, goal: int, detour_from: int | None = None) -> dict[int, int]:
        """Uncached `distances_to`, without the direct edge from `detour_from` and up to it."""
        distances = {goal: 0}
        queue = [goal]
        predecessors = self.predecessors
        for node in queue:
            hops = distances[node] + 1
            for before in predecessors.get(node, ()):
                if before not in distances:
                    if before == detour_from:
                        if node == goal:
                            continue
                        return distances | {before: hops}
                    distances[before] = hops
                    queue.append(before)
        return distances

    def induced(self, nodes: Iterable[int]) -> "Graph":
        ordered = sorted(nodes)
        index = self.index
        edges = [(u, v) for u in ordered for v in ordered if (u, v) in index]
        edges = edges if self.directed else [(u, v) for u, v in edges if u < v]
        return Graph(tuple(edges), self.directed)

    def without(self, place: int) -> "Graph":
        return Graph(self.edges[:place] + self.edges[place + 1 :], self.directed)

    def relabelled(self, new_id: dict[int, int]) -> "Graph":
        return Graph(tuple((new_id[u], new_id[v]) for u, v in self.edges), self.directed)
