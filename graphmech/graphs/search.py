"""Graphs on which the first step cannot be found without a search of a known depth.

Arms of equal length leave the start S, and the goal ends one of them. With a look-ahead of 2:

    S → a → b
    S → c → d

The other nodes give a graph one of three shapes:

- In a thin graph, a few spare nodes lead out of an arm (a → x), into one (y → d), or round one of
  its nodes (S → z → b).
- In a chained graph, dead chains lead into each arm (y → x → d). The start reaches none of them, but
  a search from the goal must follow them all at once.
- In a tangled graph, each node has several parents, so routes of unequal length lead to the goal.

The graph is whole before its goal is drawn, so nothing in it can tell the right arm from the others.
"""

import math
import random
from collections.abc import Iterable, Sequence
from itertools import pairwise, product

from graphmech.config.graph import Search
from graphmech.graphs.graph import Edge, Graph

_AT_THE_LONGEST = 0.6
"""The share of training graphs that take the largest look-ahead that fits. The rest draw one evenly."""
_WITH_A_STEM = 0.7
"""In training, so many also ask from a node before the start, or only first steps would learn to search."""
_LAST_GOALS = 3
"""A frontier is wide only late in a graph. So a chained graph trains on so many last nodes of each arm,
and a tangled one on all but its first quarter."""
_CHAINED_IN_TRAINING, _TANGLED_IN_TRAINING = 3, 2
"""Training draws so many of these for each thin graph, since a wide frontier takes longest to learn."""
_MOST_TANGLED_ARMS = 4
_DEAD, _FROM_ANY_ARM = 0.2, 0.2
"""The shares of a tangled graph's spare nodes that have no parent, and whose parents lie in any arm."""


def search_graph(
    settings: Search, nodes: Sequence[int], rng: random.Random, training: bool
) -> Graph:
    """Draws a graph on some of `nodes`. Training also asks for the nodes on the way, which are nearer."""
    shapes = [_thin]
    if settings.chains:
        shapes += [_chained] * (_CHAINED_IN_TRAINING if training else 1)
    if settings.parents > 1:
        shapes += [_tangled] * (_TANGLED_IN_TRAINING if training else 1)
    # A single shape takes no random number, so that a stored run draws the graphs that it always drew.
    shape = rng.choice(shapes) if len(shapes) > 1 else _thin
    return shape(settings, nodes, rng, training)


class _Arms:
    """A graph that is being drawn. It begins as bare arms, and knows which nodes are still free."""

    def __init__(
        self, nodes: Sequence[int], count: int, length: int, rng: random.Random, training: bool
    ) -> None:
        self.start, self.length, self.training = nodes[0], length, training
        used = 1 + count * length
        self.arms = [[self.start, *nodes[1 + arm : used : count]] for arm in range(count)]
        self.on_arms = list(nodes[1:used])
        has_stem = training and rng.random() < _WITH_A_STEM
        self.stem = nodes[used : used + 1] if has_stem else []
        self.free = list(nodes[used + len(self.stem) :])
        self.edges: list[Edge] = [edge for arm in self.arms for edge in pairwise(arm)]
        self.edges += [(node, self.start) for node in self.stem]

    def graph(self, training_pairs: Iterable[Edge]) -> Graph:
        """Returns it with its pairs of a start and a goal. A test asks for the ends of the arms."""
        to_the_ends = [(self.start, arm[-1]) for arm in self.arms]
        return Graph(
            tuple(self.edges), True, tuple(training_pairs if self.training else to_the_ends)
        )

    def once_each(self, goals: Sequence[int], rng: random.Random) -> list[Edge]:
        """Pairs each goal with one start, since the search from a goal is the same for both."""
        return [(rng.choice([self.start, *self.stem]), goal) for goal in goals]


def _longest(settings: Search, nodes: Sequence[int]) -> int:
    """Returns the largest look-ahead for which two arms fit."""
    return max(1, min(settings.look_ahead, (len(nodes) - 1) // 2))


def _length(longest: int, rng: random.Random, training: bool) -> int:
    if training and rng.random() < _AT_THE_LONGEST:
        return longest
    return rng.randint(1, longest)


def _thin(settings: Search, nodes: Sequence[int], rng: random.Random, training: bool) -> Graph:
    length = _length(_longest(settings, nodes), rng, training)
    count = rng.randint(2, 3) if 3 * length < len(nodes) else 2
    drawn = _Arms(nodes, count, length, rng, training)
    leaving, entering = list(drawn.on_arms), list(drawn.on_arms)
    # Training leans towards many spare nodes, since most mistakes are made where a search branches.
    spares = max(rng.randint(0, settings.spare) for _ in range(3 if training else 1))
    for spare in drawn.free[:spares]:
        way = rng.choice(["out", "in", "round"] if length > 1 else ["out", "in"])
        if way == "out":
            drawn.edges.append((rng.choice(leaving), spare))
            leaving.append(spare)
        elif way == "in":
            drawn.edges.append((spare, rng.choice(entering)))
            entering.append(spare)
        else:
            arm, place = rng.choice(drawn.arms), rng.randrange(length - 1)
            drawn.edges += [(arm[place], spare), (spare, arm[place + 2])]
    goals = [goal for arm in drawn.arms for goal in arm[1:]]
    return drawn.graph(product([drawn.start, *drawn.stem], goals))


def _chained(settings: Search, nodes: Sequence[int], rng: random.Random, training: bool) -> Graph:
    """Each of two arms gets as many dead chains, which run beside it at one distance from its end."""
    # Long arms leave few nodes for chains, so training does not lean towards them here.
    length = rng.randint(1, _longest(settings, nodes))
    drawn = _Arms(nodes, 2, length, rng, training)
    nodes_for_an_arm = len(drawn.free) // 2
    chains = min(rng.randint(1, settings.chains), nodes_for_an_arm)
    for arm in drawn.arms:
        widest_at = rng.randint(1, max(1, length - 1))
        by_distance = {away: [node] for away, node in enumerate(reversed(arm[1:]))}
        for _ in range(chains):
            most_nodes = nodes_for_an_arm // chains
            joins_at = rng.randint(max(0, widest_at - most_nodes), widest_at - 1)
            size = max(rng.randint(widest_at - joins_at, most_nodes) for _ in range(2))
            leads_into = rng.choice(by_distance[joins_at])
            for away in range(joins_at + 1, joins_at + 1 + size):
                node = drawn.free.pop()
                drawn.edges.append((node, leads_into))
                by_distance.setdefault(away, []).append(node)
                leads_into = node
    goals = [goal for arm in drawn.arms for goal in arm[1:][-_LAST_GOALS:]]
    return drawn.graph(drawn.once_each(goals, rng))


def _tangled(settings: Search, nodes: Sequence[int], rng: random.Random, training: bool) -> Graph:
    """The nodes stand in an order, and take their parents from those before them, so there is no cycle.

    No parent may give a node of an arm a shorter way from the start, or a way from another arm.
    """
    longest = _longest(settings, nodes)
    length = rng.randint(1, longest)
    most_arms = min(_MOST_TANGLED_ARMS, (len(nodes) - 1) // (length + 1))
    count = min(rng.randint(2, max(2, most_arms)) for _ in range(2))
    drawn = _Arms(nodes, count, length, rng, training)
    spares = drawn.free[: max(rng.randint(0, len(drawn.free)) for _ in range(2))]

    # Each node has a place in the order, and an arm that it belongs to.
    placed: list[tuple[float, int, int]] = [
        (place, number, node)
        for number, arm in enumerate(drawn.arms)
        for place, node in enumerate(arm)
        if place
    ]
    placed += [(rng.uniform(0.5, length + 1), rng.randrange(count), spare) for spare in spares]
    from_start: dict[int, float] = {}
    reached_by: dict[int, set[int]] = {}
    """The arms whose first node leads to each node."""
    earlier: list[list[int]] = [[] for _ in range(count)]
    for place, number, node in sorted(placed):
        wanted = rng.randint(1, settings.parents)
        if node in drawn.on_arms:
            allowed = [
                other
                for other in earlier[number]
                if from_start[other] >= place - 1
                and reached_by[other] <= {number}
                and other != drawn.arms[number][int(place) - 1]
            ]
            parents = rng.sample(allowed, min(wanted - 1, len(allowed)))
            from_start[node], reached_by[node] = place, {number}
        else:
            allowed = list(from_start) if rng.random() < _FROM_ANY_ARM else earlier[number]
            wanted = 0 if rng.random() < _DEAD else wanted
            parents = rng.sample(allowed, min(wanted, len(allowed)))
            from_start[node] = 1 + min((from_start[other] for other in parents), default=math.inf)
            reached_by[node] = set().union(*(reached_by[other] for other in parents))
        drawn.edges += [(parent, node) for parent in parents]
        earlier[number].append(node)
    in_reach = [node for node in from_start if from_start[node] <= longest]
    return drawn.graph(drawn.once_each(in_reach[len(in_reach) // 4 :], rng))


def frontiers(graph: Graph, goal: int) -> list[list[int]]:
    """Returns the nodes by their distance to the goal. For `1 2 | 3 2` and 2, that is `[[2], [1, 3]]`."""
    distances = graph.distances_to(goal)
    by_distance: list[list[int]] = [[] for _ in range(1 + max(distances.values()))]
    for node, distance in distances.items():
        by_distance[distance].append(node)
    return by_distance


def frontier_width(graph: Graph, start: int, goal: int) -> int:
    """Returns the most nodes that a search from the goal holds at once, before it meets the start."""
    before_the_start = frontiers(graph, goal)[: graph.distances_to(goal).get(start)]
    return max(map(len, before_the_start), default=1)
