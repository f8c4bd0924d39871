"""Shortest paths written from the goal back to the start: `1 2 | 2 4 S 1 E 4 PATH 4 2 1 <END>`.

That is the path task on the graph with its edges reversed and the query's ends swapped.
"""

import random
from dataclasses import replace
from functools import lru_cache

from graphmech.graphs.graph import Graph
from graphmech.tasks.example import Evidence, Example, Query
from graphmech.tasks.path import PathTask
from graphmech.tasks.vocab import END, Tokens


class ReversedPathTask(PathTask):
    title = "Writing a shortest path backward"
    writes_backward = True

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return super().solve(_reversed_graph(graph), _reversed_query(query), rng)

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        forward_answer = super().guess(believed, query, rng)
        path = self.read_nodes(forward_answer[:-1]) or []
        return (*self.write_nodes(path[::-1]), END)

    def as_walked(self, example: Example) -> Example:
        graph = _reversed_graph(example.graph)
        return replace(example, graph=graph, query=_reversed_query(example.query))

    def path_of(self, example: Example) -> list[int] | None:
        """Returns the answer's nodes in the order from the start to the goal, or None if it is no path."""
        backward_path = super().path_of(replace(example, query=_reversed_query(example.query)))
        return None if backward_path is None else backward_path[::-1]

    def evidence(self, example: Example) -> list[Evidence | None]:
        path = self.path_of(example) or []
        return self._evidence_along(_reversed_graph(example.graph), path[::-1])


@lru_cache(maxsize=64)  # a graph caches its distances, so reusing one saves searches
def _reversed_graph(graph: Graph) -> Graph:
    return Graph(tuple((v, u) for u, v in graph.edges), graph.directed)


def _reversed_query(query: Query) -> Query:
    return Query(query.form, query.nodes[::-1])
