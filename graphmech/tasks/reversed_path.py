"""Shortest paths written from the goal back to the start: `1 2 | 2 4 S 1 E 4 PATH 4 2 1 <END>`.

That is the path task on the graph with its edges turned round and the query's ends swapped.
"""

import random
from dataclasses import replace
from functools import lru_cache

from graphmech.graphs.graph import Graph
from graphmech.tasks.example import Evidence, Example, Query
from graphmech.tasks.path import PathTask
from graphmech.tasks.vocab import END, Tokens


@lru_cache(maxsize=64)
def _turned(graph: Graph) -> Graph:
    return Graph(tuple((v, u) for u, v in graph.edges), graph.directed)


def _swapped(query: Query) -> Query:
    return Query(query.form, query.nodes[::-1])


class ReversedPathTask(PathTask):
    title = "Writing a shortest path backward"
    writes_backward = True

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return super().solve(_turned(graph), _swapped(query), rng)

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        path = self.read_nodes(super().guess(believed, query, rng)[:-1]) or []
        return (*self.write_nodes(path[::-1]), END)

    def as_walked(self, example: Example) -> Example:
        return replace(example, graph=_turned(example.graph), query=_swapped(example.query))

    def path_of(self, example: Example) -> list[int] | None:
        """From the start to the goal."""
        written = super().path_of(replace(example, query=_swapped(example.query)))
        return written and written[::-1]

    def evidence(self, example: Example) -> list[Evidence | None]:
        return self._evidence_along(_turned(example.graph), (self.path_of(example) or [])[::-1])
