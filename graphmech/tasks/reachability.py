"""Does a path lead from one node to another? `<START> 1 2 | 2 4 | 3 4 S 1 E 4 REACH YES <END>`."""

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

_FORM = "S {} E {} REACH"


def _hops(graph: Graph, query: Query) -> int | None:
    start, goal = query.nodes
    return graph.distances_to(goal).get(start)


def _degrees(graph: Graph, query: Query) -> tuple[int, ...]:
    sides = (graph.successors, graph.predecessors)
    return tuple(len(side.get(node, ())) for node in query.nodes for side in sides)


class ReachabilityTask(Task):
    title = "Saying whether a path exists"
    query_forms = (_FORM,)
    symbols = ("YES", "NO")
    node_names = ("start", "goal")
    difficulty_name = "hops"
    smallest_subgraph = 6
    no_query_hint = "it needs both kinds of pair, so change graph.density or data.max_nodes"

    def queries(self, graph: Graph, split: Split) -> list[Query]:
        """All but those that one listed edge settles."""
        pairs = permutations(graph.nodes, 2)
        return [Query(_FORM, pair) for pair in pairs if pair not in graph.index]

    def draw(
        self, sampler: Sampler, rng: random.Random, size: int, split: Split
    ) -> tuple[Graph, Sequence[Query]]:
        """Each yes comes with a no whose ends have the same degrees, so that degrees tell nothing."""
        graph, made_for = super().draw(sampler, rng, size, split)
        if made_for:
            return graph, made_for
        alike = defaultdict[tuple[int, ...], list[list[Query]]](lambda: [[], []])
        for query in self.queries(graph, split):
            alike[_degrees(graph, query)][_hops(graph, query) is None].append(query)
        asked = []
        for yes, no in alike.values():
            count = min(len(yes), len(no))
            asked += rng.sample(yes, count) + rng.sample(no, count)
        return graph, asked

    def _answer(self, graph: Graph, query: Query) -> Tokens:
        return self.vocab.keyword("NO" if _hops(graph, query) is None else "YES"), END

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return self._answer(graph, query)

    def grade(self, example: Example) -> dict[str, bool]:
        return {"exact": example.answer == self._answer(example.graph, example.query)}

    def evidence(self, example: Example) -> list[Evidence | None]:
        """For a yes, one shortest path. A no rests on no edge in particular."""
        graph, (here, goal) = example.graph, example.query.nodes
        distances, walked = graph.distances_to(goal), []
        while distances.get(here):
            after = closer_nodes(graph, distances, here)[0]
            walked.append(graph.index[here, after])
            here = after
        if not walked:
            return [None, None]
        # Where one edge is on every path, that is the one that the answer cannot do without.
        cuts = (edge for edge in walked if _hops(graph.without(edge), example.query) is None)
        return [Evidence(tuple(walked), next(cuts, walked[0])), None]

    def difficulty(self, example: Example) -> int:
        """0 for a no."""
        return _hops(example.graph, example.query) or 0
