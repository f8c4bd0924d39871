"""A light, immutable graph. Training draws thousands a second, which networkx is too slow for."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

Edge = tuple[int, int]


@dataclass(frozen=True)
class Graph:
    """Edges between numbered nodes, in the order in which a prompt lists them."""

    edges: tuple[Edge, ...]
    directed: bool = True
    asked: tuple[Edge, ...] = field(default=(), compare=False, repr=False)
    """The (start, goal) pairs to ask about, if the generator chose any. Else the task chooses.

    They are read once, when the queries are made, so `induced`, `without` and `relabelled` drop them.
    """

    @property
    def arrow(self) -> str:
        """Returns the sign that joins an edge's two nodes in text."""
        return "→" if self.directed else "–"

    @cached_property
    def index(self) -> dict[Edge, int]:
        """Maps each edge to its position in `edges`. An undirected edge is a key both ways round."""
        index = {edge: position for position, edge in enumerate(self.edges)}
        if not self.directed:
            index |= {(v, u): position for position, (u, v) in enumerate(self.edges)}
        return index

    @cached_property
    def nodes(self) -> tuple[int, ...]:
        """Returns the nodes that have an edge, sorted."""
        return tuple(sorted({node for edge in self.edges for node in edge}))

    @cached_property
    def successors(self) -> dict[int, list[int]]:
        return self._adjacency_lists(self.index)

    @cached_property
    def predecessors(self) -> dict[int, list[int]]:
        return self._adjacency_lists((v, u) for u, v in self.index)

    def _adjacency_lists(self, edges: Iterable[Edge]) -> dict[int, list[int]]:
        adjacency: dict[int, list[int]] = {node: [] for node in self.nodes}
        for u, v in edges:
            adjacency[u].append(v)
        return adjacency

    @cached_property
    def _distances_by_goal(self) -> dict[int, dict[int, int]]:
        """Returns the cache that `distances_to` fills."""
        return {}

    def distances_to(self, goal: int) -> dict[int, int]:
        """Returns the number of hops to `goal` from every node that can reach it."""
        if goal not in self._distances_by_goal:
            self._distances_by_goal[goal] = self.compute_distances_to(goal)
        return self._distances_by_goal[goal]

    def compute_distances_to(self, goal: int, detour_from: int | None = None) -> dict[int, int]:
        """Returns what `distances_to` does, by a breadth-first search that is not cached.

        With `detour_from`, it looks for the shortest detour from that node: it ignores the edge
        from there straight to the goal, and stops as soon as it reaches the node in another way.
        For the edges 1→2, 2→3 and 1→3, the goal 3 with `detour_from=1` gives `{3: 0, 2: 1, 1: 2}`.
        """
        distances = {goal: 0}
        queue = [goal]
        predecessors = self.predecessors
        for node in queue:  # the queue grows as the loop runs
            hops = distances[node] + 1
            for predecessor in predecessors.get(node, ()):
                if predecessor in distances:
                    continue
                if predecessor == detour_from and node == goal:
                    continue
                distances[predecessor] = hops
                if predecessor == detour_from:
                    return distances
                queue.append(predecessor)
        return distances

    def induced(self, nodes: Iterable[int]) -> "Graph":
        """Returns the subgraph of all edges among `nodes`, in sorted order."""
        ordered = sorted(nodes)
        index = self.index
        edges = [(u, v) for u in ordered for v in ordered if (u, v) in index]
        if not self.directed:
            edges = [(u, v) for u, v in edges if u < v]  # the index holds each of them twice
        return Graph(tuple(edges), self.directed)

    def without(self, position: int) -> "Graph":
        """Returns a copy that lacks the edge at `position`."""
        return Graph(self.edges[:position] + self.edges[position + 1 :], self.directed)

    def relabelled(self, new_id: dict[int, int]) -> "Graph":
        """Returns a copy in which each node is replaced by `new_id[node]`."""
        return Graph(tuple((new_id[u], new_id[v]) for u, v in self.edges), self.directed)


def smaller_first(edge: Edge) -> Edge:
    """Returns the one form in which an undirected edge is stored and compared."""
    u, v = edge
    return (u, v) if u < v else (v, u)


def flip_at_random(edges: Iterable[Edge], rng: random.Random) -> list[Edge]:
    """Returns the edges, each turned round with probability one half."""
    return [(u, v) if rng.random() < 0.5 else (v, u) for u, v in edges]
