"""Graphs of other shapes, on which a theory is tried to see where it stops holding.

Most shapes start from two equal arms that leave the start S, one of which ends at the goal. Whatever
is added to one arm is added to the other, so that nothing but a search tells them apart:

    S → a → b       a frontier of 2 adds a dead chain into each end:   x → b,  y → d
    S → c → d       a cycle adds an edge from each end back:           b → a,  d → c
"""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, count, islice, pairwise, permutations
from statistics import median_low
from typing import NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.subgraphs import in_order
from graphmech.tasks import Example, Query, Task
from graphmech.tasks.roots import roots_above
from graphmech.tasks.source import ExampleSource
from graphmech.theories.results import MIN_CASES

_GRAPHS = 100
"""Of each shape and size."""
_TRIES = 30
"""For each graph that is wanted. Most draws are refused, since they could have been trained on."""
_WIDEST, _MOST_BRANCHES, _MOST_FURTHER, _MOST_CYCLES, _MOST_LONGER = 4, 4, 4, 2, 2
_MORE_EDGES = (25, 50, 100)
"""In percent."""


class Shape(NamedTuple):
    name: str
    size: int
    examples: list[Example]


class _Plan:
    """A graph under construction, on the nodes 0, 1, 2 and so on. Node 0 is the start."""

    def __init__(self, length: int, arms: int = 2) -> None:
        self._unused = count(1)
        self.edges: list[Edge] = []
        self.arms = [self.add_chain([0], length, []) for _ in range(arms)]
        self.goal = self.arms[0][-1]

    def add_chain(self, before: list[int], length: int, after: list[int]) -> list[int]:
        """Adds a chain of so many new nodes between old ones, and returns all its nodes."""
        nodes = [*before, *islice(self._unused, length), *after]
        self.edges += pairwise(nodes)
        return nodes

    @property
    def size(self) -> int:
        return 1 + max(chain(*self.edges))


def _frontier(length: int, width: int) -> _Plan:
    plan = _Plan(length)
    for arm in plan.arms:
        for _ in range(width - 1):
            plan.add_chain([], length - 1, arm[-1:])
    return plan


def _cycles(length: int, cycles: int) -> _Plan:
    plan = _Plan(length)
    for arm in plan.arms:
        plan.edges += [(arm[-1], node) for node in (arm[1], arm[0])[:cycles]]
    return plan


def _routes(length: int, longer_by: int) -> _Plan:
    plan = _Plan(length)
    for arm in plan.arms:
        plan.add_chain([0], length - 1 + longer_by, arm[-1:])
    return plan


def other_shapes(source: ExampleSource, own: Sequence[Example]) -> Iterator[Shape]:
    """Yields test examples of every shape that the model's labels and length allow.

    `own` holds examples of the model's own data, which set how long the arms are.
    """
    task = source.task
    wanted = min(_GRAPHS, len(own))
    if not task.layout.lists_edges or wanted < MIN_CASES:
        return
    if task.node_names == ("start", "goal"):
        distances = [distance for distance in map(task.difficulty, own) if distance]
        for name, size, plan in _plans(task.graphs.size, distances or [2]):
            # Without directions, an edge back is a second route or the same edge again.
            if task.graphs.directed or name != "cycles":
                yield _drawn(name, size, wanted, source, partial(_planned, task, plan))
    for percent in _MORE_EDGES:
        yield _drawn("edges", percent, wanted, source, partial(_denser, task, own, percent))


def is_plain(task: Task, graph: Graph, query: Query) -> bool:
    """Tells whether a prompt says what is asked. One that names no start must have a single root."""
    return not task.layout.starts_at_root or roots_above(graph, query.nodes[1]) == [query.nodes[0]]


def _plans(labels: int, distances: Sequence[int]) -> Iterator[tuple[str, int, _Plan]]:
    usual = max(2, median_low(distances))
    families: dict[str, tuple[Callable[[int, int], _Plan], range]] = {
        "frontier": (_frontier, range(1, _WIDEST + 1)),
        "branches": (_Plan, range(2, _MOST_BRANCHES + 1)),
        "cycles": (_cycles, range(1, _MOST_CYCLES + 1)),
        "routes": (_routes, range(1, _MOST_LONGER + 1)),
    }
    for name, (make, sizes) in families.items():
        # All sizes of a shape share one length, so that the size alone differs between them.
        lengths = (n for n in range(usual, 2, -1) if make(n, sizes[-1]).size <= labels)
        length = next(lengths, 2)
        plans = ((name, size, make(length, size)) for size in sizes)
        yield from (planned for planned in plans if planned[2].size <= labels)
    longest = min((labels - 1) // 2, max(distances) + _MOST_FURTHER)
    yield from (("way", length, _Plan(length)) for length in range(2, longest + 1))


Draw = Callable[[random.Random], tuple[Graph, Query] | None]


def _drawn(name: str, size: int, wanted: int, source: ExampleSource, draw: Draw) -> Shape:
    task, rng = source.task, source.rng("shapes", name, size)
    examples: dict[tuple[frozenset[Edge], Query], Example] = {}
    for _ in range(_TRIES * wanted):
        if len(examples) == wanted:
            break
        drawn = draw(rng)
        if drawn is None or source.may_be_trained_on(drawn[0]) or not is_plain(task, *drawn):
            continue
        graph, query = drawn
        graph = in_order(rng, graph, graph.nodes, source.settings.edge_order)
        try:
            example = task.solved(task.example(graph, query), rng)
            task.layout.check_fits(example.tokens)
        except GraphmechError:  # it is longer than the model can read
            break
        if task.is_right(example):
            examples[frozenset(drawn[0].edges), query] = example
    return Shape(name, size, list(examples.values()))


def _planned(task: Task, plan: _Plan, rng: random.Random) -> tuple[Graph, Query] | None:
    edges, goal = plan.edges, plan.goal
    if not task.answers_are_paths and rng.random() < 0.5:
        # Half of the questions whether a path exists must get a no.
        on_the_way = Graph(tuple(edge for edge in edges if 0 not in edge)).distances_to(goal)
        edges = [(u, v) for u, v in edges if not (u == 0 and v in on_the_way)]
    labels = _labels_for(task, edges, plan.size, rng)
    if labels is None:
        return None
    labelled = ((labels[u], labels[v]) for u, v in edges)
    if not task.graphs.directed:
        labelled = ((min(edge), max(edge)) for edge in labelled)
    graph = Graph(tuple(dict.fromkeys(labelled)), task.graphs.directed)
    return graph, Query(task.query_forms[0], (labels[0], labels[goal]))


def _labels_for(task: Task, edges: list[Edge], size: int, rng: random.Random) -> list[int] | None:
    """Draws labels. Where there is a world, every edge must be one of its own, as in training."""
    if not task.has_world:
        return rng.sample(range(task.graphs.size), size)
    world, labels = task.world.graph, list[int]()
    for node in range(size):
        fitting = [set(world.successors[labels[u]]) for u, v in edges if v == node and u < node]
        fitting += [set(world.predecessors[labels[v]]) for u, v in edges if u == node and v < node]
        options = sorted(set.intersection(*fitting)) if fitting else world.nodes
        free = [
            label for label in rng.sample(options, min(len(options), size)) if label not in labels
        ]
        if not free:
            return None
        labels.append(free[0])
    return labels


def _denser(
    task: Task, own: Sequence[Example], percent: int, rng: random.Random
) -> tuple[Graph, Query] | None:
    """Adds random edges to one of the model's own graphs."""
    graph = rng.choice(own).graph
    if task.has_world:
        possible: Sequence[Edge] = task.world.graph.induced(graph.nodes).edges
    else:
        possible = [(u, v) for u, v in permutations(graph.nodes, 2) if graph.directed or u < v]
    absent = [edge for edge in possible if edge not in graph.index]
    wanted = round(len(graph.edges) * percent / 100)
    if not 0 < wanted <= len(absent):
        return None
    denser = Graph((*graph.edges, *rng.sample(absent, wanted)), graph.directed)
    queries = task.queries(denser, "test")
    return (denser, rng.choice(queries)) if queries else None
