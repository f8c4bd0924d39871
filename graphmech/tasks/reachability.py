"""The task of saying whether a path exists: `<START> 1 2 | 2 4 | 3 4 S 1 E 4 REACH YES <END>`."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations

from graphmech.graphs.graph import Graph
from graphmech.graphs.sources import Sampler
from graphmech.graphs.subgraphs import Split
from graphmech.tasks.example import Evidence, Example, Query
from graphmech.tasks.path import closer_nodes
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import END, Tokens

_QUERY_FORM = "S {} E {} REACH"


class ReachabilityTask(Task):
    title = "Saying whether a path exists"
    query_forms = (_QUERY_FORM,)
    symbols = ("YES", "NO")
    node_names = ("start", "goal")
    difficulty_name = "hops"
    smallest_subgraph = 6
    no_query_hint = "it needs both kinds of pair, so change graph.density or data.max_nodes"

    def queries(self, graph: Graph, split: Split) -> list[Query]:
        """Returns a query for each pair of nodes, except those that one listed edge settles."""
        pairs = permutations(graph.nodes, 2)
        return [Query(_QUERY_FORM, pair) for pair in pairs if pair not in graph.index]

    def draw(
        self, sampler: Sampler, rng: random.Random, size: int, split: Split
    ) -> tuple[Graph, Sequence[Query]]:
        """Returns a sampled graph, and queries about it of which half have the answer yes.

        Each yes comes with a no whose ends have the same degrees, so that degrees tell nothing. A graph
        that was made for particular queries keeps those instead.
        """
        graph, intended_queries = super().draw(sampler, rng, size, split)
        if intended_queries:
            return graph, intended_queries

        queries_by_degrees: dict[tuple[int, ...], list[Query]] = defaultdict(list)
        for query in self.queries(graph, split):
            queries_by_degrees[_degrees(graph, query)].append(query)

        balanced = []
        for queries in queries_by_degrees.values():
            yes = [query for query in queries if _is_reachable(graph, query)]
            no = [query for query in queries if not _is_reachable(graph, query)]
            count = min(len(yes), len(no))
            balanced += rng.sample(yes, count) + rng.sample(no, count)
        return graph, balanced

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return self._answer(graph, query)

    def grade(self, example: Example) -> dict[str, bool]:
        return {"exact": example.answer == self._answer(example.graph, example.query)}

    def _answer(self, graph: Graph, query: Query) -> Tokens:
        return self.vocab.keyword("YES" if _is_reachable(graph, query) else "NO"), END

    def evidence(self, example: Example) -> list[Evidence | None]:
        """Returns one shortest path as the evidence for a yes. A no rests on no edge in particular."""
        graph, query = example.graph, example.query
        edges = _edges_of_a_shortest_path(graph, query)
        if not edges:
            return [None, None]
        # An edge that lies on every path is the most needed. If there is none, the first one serves.
        bottlenecks = (edge for edge in edges if not _is_reachable(graph.without(edge), query))
        return [Evidence(edges, needed=next(bottlenecks, edges[0])), None]

    def difficulty(self, example: Example) -> int:
        """Returns the hops of a shortest path, or 0 if there is none."""
        start, goal = example.query.nodes
        return example.graph.distances_to(goal).get(start, 0)


def _is_reachable(graph: Graph, query: Query) -> bool:
    start, goal = query.nodes
    return start in graph.distances_to(goal)


def _degrees(graph: Graph, query: Query) -> tuple[int, ...]:
    """Returns the out-degree and the in-degree of the start, and then those of the goal."""
    start, goal = query.nodes
    return (
        len(graph.successors[start]),
        len(graph.predecessors[start]),
        len(graph.successors[goal]),
        len(graph.predecessors[goal]),
    )


def _edges_of_a_shortest_path(graph: Graph, query: Query) -> tuple[int, ...]:
    """Returns the indices of the edges along one shortest path, or none if there is no path."""
    node, goal = query.nodes
    distances = graph.distances_to(goal)
    if node not in distances:
        return ()
    edges = []
    while node != goal:
        next_node = closer_nodes(graph, distances, node)[0]
        edges.append(graph.index[node, next_node])
        node = next_node
    return tuple(edges)
