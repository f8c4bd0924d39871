"""Draws graphs of other shapes, on which a theory is tried to see where it stops holding.

Most shapes start from two equal arms that leave the start S, one of which ends at the goal. Whatever is
added to one arm is added to the other, so that nothing but a search tells them apart:

    S → a → b
    S → c → d

    Shape       Its size is
    way         the arms' length
    branches    the number of arms
    frontier    the number of chains into each end. Size 2 adds x → b and y → d
    cycles      the number of edges back from each end. Size 1 adds b → a and d → c
    routes      by how much a second route from S to each end is longer
    edges       the percentage of random edges that is added to the model's own graphs, without any arms

A `_Template` is such a graph on the nodes 0, 1, 2 and so on. Each example gives it other labels.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, permutations
from statistics import median_low
from typing import NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.subgraphs import shuffle_edges
from graphmech.tasks import Example, Query, Task
from graphmech.tasks.roots import roots_above
from graphmech.tasks.source import ExampleSource
from graphmech.theories.results import MIN_CASES

_MAX_EXAMPLES = 100
"""Of each shape and size."""
_DRAWS_PER_EXAMPLE = 30
"""Most draws may be refused, since the model could have been trained on them."""
_MAX_FRONTIER = 4
_MAX_BRANCHES = 4
_MAX_CYCLES = 2
_MAX_DETOUR = 2
"""By so many edges a second route may be longer."""
_MIN_ARM_LENGTH = 2
_MAX_EXTRA_ARM_LENGTH = 4
"""By so many edges the arms may be longer than the longest path in the model's own examples."""
_ADDED_EDGE_PERCENTS = (25, 50, 100)

_START = 0
"""The start node of every template."""
_Draw = Callable[[random.Random], tuple[Graph, Query] | None]
"""Draws a graph with a query, or returns None if this attempt came to nothing."""


class Shape(NamedTuple):
    """The examples of one shape at one size."""

    name: str
    size: int
    examples: list[Example]


def other_shapes(source: ExampleSource, references: Sequence[Example]) -> Iterator[Shape]:
    """Yields test examples of every shape and size that the model's labels and context length allow.

    `references` are examples of the model's own data, whose paths set how long the arms are.
    """
    task = source.task
    count = min(_MAX_EXAMPLES, len(references))
    if not task.layout.lists_edges or count < MIN_CASES:
        return
    if task.node_names == ("start", "goal"):
        difficulties = [task.difficulty(example) for example in references]
        path_lengths = [length for length in difficulties if length] or [_MIN_ARM_LENGTH]
        for name, size, template in _templates(task.graphs.size, path_lengths):
            # Without directions, an edge back is a second route or the same edge again.
            if name == "cycles" and not task.graphs.directed:
                continue
            draw = partial(_draw_from_template, task, template)
            yield _draw_shape(name, size, count, source, draw)
    for percent in _ADDED_EDGE_PERCENTS:
        draw = partial(_draw_denser_graph, task, references, percent)
        yield _draw_shape("edges", percent, count, source, draw)


def start_is_unambiguous(task: Task, graph: Graph, query: Query) -> bool:
    """Tells whether the prompt makes clear where the path starts.

    Some formats name only the goal. The start must then be the only root from which it can be reached.
    """
    if not task.layout.starts_at_root:
        return True
    return roots_above(graph, query.nodes[1]) == [query.nodes[0]]


class _Template:
    """A graph without labels. It begins as equal arms from the start, of which the first ends at the goal."""

    def __init__(self, arm_length: int, arm_count: int = 2) -> None:
        self.node_count = 1
        self.edges: list[Edge] = []
        self.arms = [self.add_chain(arm_length, source=_START) for _ in range(arm_count)]
        """The nodes of each arm, from the start on."""
        self.goal = self.arms[0][-1]

    def add_chain(
        self, new_nodes: int, source: int | None = None, target: int | None = None
    ) -> list[int]:
        """Adds a path through so many new nodes, from and to any old ones given, and returns its nodes."""
        path = list(range(self.node_count, self.node_count + new_nodes))
        self.node_count += new_nodes
        if source is not None:
            path.insert(0, source)
        if target is not None:
            path.append(target)
        self.edges += pairwise(path)
        return path


def _with_frontier(arm_length: int, width: int) -> _Template:
    """Adds chains that lead into each arm's end, and that the start cannot reach."""
    template = _Template(arm_length)
    for arm in template.arms:
        for _ in range(width - 1):
            template.add_chain(arm_length - 1, target=arm[-1])
    return template


def _with_branches(arm_length: int, branches: int) -> _Template:
    return _Template(arm_length, arm_count=branches)


def _with_cycles(arm_length: int, cycles: int) -> _Template:
    """Adds an edge from each arm's end back to its first node and, for a second cycle, to the start."""
    template = _Template(arm_length)
    for arm in template.arms:
        returns_to = [arm[1], _START]
        template.edges += [(arm[-1], node) for node in returns_to[:cycles]]
    return template


def _with_second_routes(arm_length: int, longer_by: int) -> _Template:
    template = _Template(arm_length)
    for arm in template.arms:
        template.add_chain(arm_length - 1 + longer_by, source=_START, target=arm[-1])
    return template


_Builder = Callable[[int, int], _Template]
"""Returns a shape's template, given the length of its arms and its size."""
_BUILDERS_AND_SIZES: dict[str, tuple[_Builder, range]] = {
    "frontier": (_with_frontier, range(1, _MAX_FRONTIER + 1)),
    "branches": (_with_branches, range(2, _MAX_BRANCHES + 1)),
    "cycles": (_with_cycles, range(1, _MAX_CYCLES + 1)),
    "routes": (_with_second_routes, range(1, _MAX_DETOUR + 1)),
}


def _templates(
    label_count: int, path_lengths: Sequence[int]
) -> Iterator[tuple[str, int, _Template]]:
    """Yields the name, the size and the template of each shape for which there are enough labels."""
    usual_length = median_low(path_lengths)
    for name, (build, sizes) in _BUILDERS_AND_SIZES.items():
        # All sizes of a shape share one arm length, so that the size alone differs between them.
        arm_length = _longest_arms_that_fit(build, sizes[-1], usual_length, label_count)
        for size in sizes:
            template = build(arm_length, size)
            if template.node_count <= label_count:
                yield name, size, template
    longest_that_fits = (label_count - 1) // 2
    longest = min(longest_that_fits, max(path_lengths) + _MAX_EXTRA_ARM_LENGTH)
    for arm_length in range(_MIN_ARM_LENGTH, longest + 1):
        yield "way", arm_length, _Template(arm_length)


def _longest_arms_that_fit(build: _Builder, size: int, max_length: int, label_count: int) -> int:
    """Returns the greatest arm length at which there are enough labels, or else the least there is."""
    for arm_length in range(max_length, _MIN_ARM_LENGTH, -1):
        if build(arm_length, size).node_count <= label_count:
            return arm_length
    return _MIN_ARM_LENGTH


def _draw_shape(name: str, size: int, count: int, source: ExampleSource, draw: _Draw) -> Shape:
    """Draws up to `count` distinct, solved examples on which the model cannot have been trained."""
    task = source.task
    rng = source.rng("shapes", name, size)
    examples: dict[tuple[frozenset[Edge], Query], Example] = {}
    for _ in range(_DRAWS_PER_EXAMPLE * count):
        if len(examples) == count:
            break
        drawn = draw(rng)
        if drawn is None:
            continue
        graph, query = drawn
        if source.may_be_trained_on(graph) or not start_is_unambiguous(task, graph, query):
            continue
        as_listed = shuffle_edges(rng, graph, graph.nodes, source.settings.edge_order)
        try:
            example = task.solved(task.example(as_listed, query), rng)
            task.layout.check_fits(example.tokens)
        except GraphmechError:
            # The task or the model cannot take such a graph, mostly for its length. Later draws are alike.
            break
        if task.is_right(example):
            examples[frozenset(graph.edges), query] = example
    return Shape(name, size, list(examples.values()))


def _draw_from_template(
    task: Task, template: _Template, rng: random.Random
) -> tuple[Graph, Query] | None:
    """Returns the template with random labels, and the query from its start to its goal."""
    edges = template.edges
    # Half of the questions whether a path exists must get a no.
    if not task.answers_are_paths and rng.random() < 0.5:
        edges = _without_path_to_goal(template)
    labels = _draw_labels(task, edges, template.node_count, rng)
    if labels is None:
        return None
    labelled_edges = [(labels[u], labels[v]) for u, v in edges]
    if not task.graphs.directed:
        labelled_edges = [(min(edge), max(edge)) for edge in labelled_edges]
    graph = Graph(tuple(dict.fromkeys(labelled_edges)), task.graphs.directed)
    query = Query(task.query_forms[0], (labels[_START], labels[template.goal]))
    return graph, query


def _without_path_to_goal(template: _Template) -> list[Edge]:
    """Returns a template's edges, but for those that leave the start on a path to the goal."""
    without_start = Graph(tuple(edge for edge in template.edges if _START not in edge))
    leads_to_goal = without_start.distances_to(template.goal).keys()
    return [(u, v) for u, v in template.edges if not (u == _START and v in leads_to_goal)]


def _draw_labels(
    task: Task, edges: list[Edge], node_count: int, rng: random.Random
) -> list[int] | None:
    """Returns a distinct label for each node, or None if the draw runs into a dead end.

    Where the task has a world, every edge must be one of the world's, as in training.
    """
    if not task.has_world:
        return rng.sample(range(task.graphs.size), node_count)
    world = task.world.graph
    labels: list[int] = []
    for node in range(node_count):
        # The nodes are labelled in turn, so each edge between this one and a lower one narrows its options.
        allowed = [set(world.successors[labels[u]]) for u, v in edges if v == node and u < node]
        allowed += [set(world.predecessors[labels[v]]) for u, v in edges if u == node and v < node]
        options = sorted(set.intersection(*allowed)) if allowed else world.nodes
        # Among as many options as there are nodes, one is sure to be unused.
        candidates = rng.sample(options, min(len(options), node_count))
        unused = [label for label in candidates if label not in labels]
        if not unused:
            return None
        labels.append(unused[0])
    return labels


def _draw_denser_graph(
    task: Task, references: Sequence[Example], percent: int, rng: random.Random
) -> tuple[Graph, Query] | None:
    """Returns one of the model's own graphs with so many percent more edges, and a query on it."""
    graph = rng.choice(references).graph
    if task.has_world:
        possible: Sequence[Edge] = task.world.graph.induced(graph.nodes).edges
    else:
        possible = [(u, v) for u, v in permutations(graph.nodes, 2) if graph.directed or u < v]
    absent = [edge for edge in possible if edge not in graph.index]
    added_count = round(len(graph.edges) * percent / 100)
    if not 0 < added_count <= len(absent):
        return None
    denser = Graph((*graph.edges, *rng.sample(absent, added_count)), graph.directed)
    queries = task.queries(denser, "test")
    if not queries:
        return None
    return denser, rng.choice(queries)
