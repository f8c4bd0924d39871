"""Draws graphs on which the first step of a path cannot be found without a search of a known depth.

Paths of equal length, the arms, leave the start S, and the goal ends one of them. Their length is the
look-ahead: how far a model must search to choose its first step. With a look-ahead of 2:

    S → a → b
    S → c → d

The nodes that are on no arm are spare, and give a graph one of three shapes:

- In a thin graph, a few spare nodes lead out of an arm (a → x), into one (y → d), or round one of
  its nodes (S → z → b).
- In a chained graph, dead chains lead into each arm (y → x → d). The start reaches none of them, but
  a search from the goal must follow them all at once.
- In a tangled graph, each node has several parents, so routes of unequal length lead to the goal.

The graph is whole before its goal is drawn, so nothing in it can tell the right arm from the others.

A test asks for the path from S to the end of an arm. Training also asks for nearer goals, and often
adds a stem: one more node before the start (t → S), from which paths are asked for too.

The last two functions measure a frontier: the nodes that a search from the goal holds at one time.
"""

import math
import random
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from graphmech.config.graph import Search
from graphmech.graphs.graph import Edge, Graph

# Training draws so many of these for each thin graph, since a wide frontier takes longest to learn.
_CHAINED_TRAINING_WEIGHT = 3
_TANGLED_TRAINING_WEIGHT = 2

_STEM_PROBABILITY = 0.7
"""The share of training graphs with a stem. Without any, only a path's first step would need a search."""
_MAX_LENGTH_PROBABILITY = 0.6
"""The share of thin training graphs that take the longest arms. The rest draw a length uniformly."""
_CHAINED_GOALS_PER_ARM = 3
"""A chained graph trains on so many last nodes of each arm, since only their frontiers are wide."""
_MAX_TANGLED_ARMS = 4
_NO_PARENT_PROBABILITY = 0.2
"""The share of a tangled graph's spare nodes that get no parent, so that the start cannot reach them."""
_ANY_ARM_PROBABILITY = 0.2
"""The share of a tangled graph's spare nodes that may take parents from every arm."""


def draw_search_graph(
    settings: Search, nodes: Sequence[int], rng: random.Random, training: bool
) -> Graph:
    """Returns a thin, chained or tangled graph on some of `nodes`, with the pairs to ask about."""
    shapes = [_draw_thin]
    if settings.chains:
        weight = _CHAINED_TRAINING_WEIGHT if training else 1
        shapes += [_draw_chained] * weight
    if settings.parents > 1:
        weight = _TANGLED_TRAINING_WEIGHT if training else 1
        shapes += [_draw_tangled] * weight
    # A single shape takes no random number, so that a stored run draws the graphs that it always drew.
    draw_shape = rng.choice(shapes) if len(shapes) > 1 else _draw_thin
    return draw_shape(settings, nodes, rng, training)


class _Draft:
    """A graph under construction. It begins as bare arms, and each shape adds to its `edges`."""

    def __init__(
        self, nodes: Sequence[int], arm_count: int, length: int, rng: random.Random, training: bool
    ) -> None:
        self.training = training
        self.length = length
        self.start = nodes[0]
        self.arm_nodes = list(nodes[1 : 1 + arm_count * length])
        self.spare_nodes = list(nodes[1 + arm_count * length :])
        # The nodes are dealt to the arms in turn. `arm[depth]` is `depth` hops from the start.
        self.arms = [[self.start, *self.arm_nodes[first::arm_count]] for first in range(arm_count)]
        self.edges: list[Edge] = [edge for arm in self.arms for edge in pairwise(arm)]

        self.training_starts = [self.start]
        wants_stem = training and rng.random() < _STEM_PROBABILITY
        if wants_stem and self.spare_nodes:
            stem = self.spare_nodes.pop(0)
            self.edges.append((stem, self.start))
            self.training_starts.append(stem)

    def pair_with_random_starts(self, goals: Sequence[int], rng: random.Random) -> list[Edge]:
        """Returns one (start, goal) pair for each goal, from either the start or the stem.

        Asking from both would teach little more, since the search back from the goal is the same.
        """
        return [(rng.choice(self.training_starts), goal) for goal in goals]

    def finish(self, training_pairs: Iterable[Edge]) -> Graph:
        """Returns the graph. It asks `training_pairs` in training, and for the arms' ends in a test."""
        test_pairs = [(self.start, arm[-1]) for arm in self.arms]
        asked = tuple(training_pairs if self.training else test_pairs)
        return Graph(tuple(self.edges), directed=True, asked=asked)


def _max_arm_length(settings: Search, nodes: Sequence[int]) -> int:
    """Returns the largest look-ahead that the settings allow, and for which two arms fit."""
    return max(1, min(settings.look_ahead, (len(nodes) - 1) // 2))


def _max_of_draws(rng: random.Random, low: int, high: int, draws: int) -> int:
    """Returns a random integer from `low` to `high`, which more draws push towards `high`."""
    return max(rng.randint(low, high) for _ in range(draws))


def _draw_thin(settings: Search, nodes: Sequence[int], rng: random.Random, training: bool) -> Graph:
    """Returns two or three arms, with a few spare nodes that lead out of, into or round them."""
    max_length = _max_arm_length(settings, nodes)
    takes_max_length = training and rng.random() < _MAX_LENGTH_PROBABILITY
    length = max_length if takes_max_length else rng.randint(1, max_length)
    three_arms_fit = 3 * length < len(nodes)
    arm_count = rng.randint(2, 3) if three_arms_fit else 2
    draft = _Draft(nodes, arm_count, length, rng, training)

    # Training leans towards many spare nodes, since most mistakes are made where a search branches.
    spare_count = _max_of_draws(rng, 0, settings.spare, draws=3 if training else 1)
    _add_branches(draft, draft.spare_nodes[:spare_count], rng)

    goals = [node for arm in draft.arms for node in arm[1:]]
    return draft.finish(product(draft.training_starts, goals))


def _add_branches(draft: _Draft, spare_nodes: Sequence[int], rng: random.Random) -> None:
    """Joins each spare node to the graph, leading out of an arm, into one, or round one of its nodes."""
    ways = ["out", "in", "round"] if draft.length > 1 else ["out", "in"]
    # A branch may extend an earlier one that runs the same way. So none joins two arms.
    possible_parents = list(draft.arm_nodes)
    possible_children = list(draft.arm_nodes)
    for node in spare_nodes:
        way = rng.choice(ways)
        if way == "out":
            draft.edges.append((rng.choice(possible_parents), node))
            possible_parents.append(node)
        elif way == "in":
            draft.edges.append((node, rng.choice(possible_children)))
            possible_children.append(node)
        else:
            arm = rng.choice(draft.arms)
            depth = rng.randrange(draft.length - 1)
            draft.edges += [(arm[depth], node), (node, arm[depth + 2])]


def _draw_chained(
    settings: Search, nodes: Sequence[int], rng: random.Random, training: bool
) -> Graph:
    """Returns two arms, with the same number of dead chains leading into each."""
    # Long arms leave few nodes for chains, so training does not lean towards them here.
    length = rng.randint(1, _max_arm_length(settings, nodes))
    draft = _Draft(nodes, 2, length, rng, training)

    spares_per_arm = len(draft.spare_nodes) // 2
    chain_count = min(rng.randint(1, settings.chains), spares_per_arm)
    max_chain_length = spares_per_arm // max(1, chain_count)
    for arm in draft.arms:
        _add_dead_chains(draft, arm, chain_count, max_chain_length, rng)

    goals = [node for arm in draft.arms for node in arm[1:][-_CHAINED_GOALS_PER_ARM:]]
    return draft.finish(draft.pair_with_random_starts(goals, rng))


def _add_dead_chains(
    draft: _Draft, arm: list[int], chain_count: int, max_chain_length: int, rng: random.Random
) -> None:
    """Adds chains that lead into the arm or into each other, and that the start cannot reach.

    Distances here are hops to the arm's end. Every chain has a node at one shared distance, so the
    frontier there is as wide as it can be. With a shared distance of 2:

        S → a → b → c       the arm
            x → b           a chain that joins at distance 1
            y → z → c       a chain that joins at distance 0
    """
    shared_distance = rng.randint(1, max(1, draft.length - 1))
    nodes_at_distance = {distance: [node] for distance, node in enumerate(reversed(arm[1:]))}
    for _ in range(chain_count):
        # The chain joins nearer to the end than the shared distance, and is long enough to reach it.
        join_distance = rng.randint(max(0, shared_distance - max_chain_length), shared_distance - 1)
        min_chain_length = shared_distance - join_distance
        chain_length = _max_of_draws(rng, min_chain_length, max_chain_length, draws=2)

        child = rng.choice(nodes_at_distance[join_distance])
        for distance in range(join_distance + 1, join_distance + 1 + chain_length):
            node = draft.spare_nodes.pop()
            draft.edges.append((node, child))
            nodes_at_distance.setdefault(distance, []).append(node)
            child = node


class _PlacedNode(NamedTuple):
    """A node of a tangled graph. Sorting these gives the order in which they take parents."""

    depth: float
    """For a node on an arm, its hops from the start. A spare node gets a random value in between."""
    arm_index: int
    """The arm that the node is on, or to which a spare node is assigned."""
    node: int


def _draw_tangled(
    settings: Search, nodes: Sequence[int], rng: random.Random, training: bool
) -> Graph:
    """Returns a random directed acyclic graph in which the arms are still shortest paths."""
    max_length = _max_arm_length(settings, nodes)
    length = rng.randint(1, max_length)
    max_arms = max(2, min(_MAX_TANGLED_ARMS, (len(nodes) - 1) // (length + 1)))
    # The graph leans towards few arms and many spare nodes.
    arm_count = min(rng.randint(2, max_arms), rng.randint(2, max_arms))
    draft = _Draft(nodes, arm_count, length, rng, training)
    spare_count = _max_of_draws(rng, 0, len(draft.spare_nodes), draws=2)

    placed_nodes = _place_by_depth(draft, draft.spare_nodes[:spare_count], rng)
    hops_from_start = _add_parents(draft, placed_nodes, settings.parents, rng)

    in_reach = [node for node, hops in hops_from_start.items() if hops <= max_length]
    goals = in_reach[len(in_reach) // 4 :]  # the shallowest quarter have no wide frontier
    return draft.finish(draft.pair_with_random_starts(goals, rng))


def _place_by_depth(
    draft: _Draft, spare_nodes: Sequence[int], rng: random.Random
) -> list[_PlacedNode]:
    """Returns the arms' nodes with the spare nodes scattered among them, shallowest first."""
    placed_nodes = []
    for arm_index, arm in enumerate(draft.arms):
        for depth in range(1, len(arm)):
            placed_nodes.append(_PlacedNode(depth, arm_index, arm[depth]))
    for node in spare_nodes:
        depth_between = rng.uniform(0.5, draft.length + 1)
        placed_nodes.append(_PlacedNode(depth_between, rng.randrange(len(draft.arms)), node))
    return sorted(placed_nodes)


def _add_parents(
    draft: _Draft, placed_nodes: Sequence[_PlacedNode], max_parents: int, rng: random.Random
) -> dict[int, float]:
    """Gives each node random parents among the nodes before it, so that there is no cycle.

    Returns each node's hops from the start, in the order of `placed_nodes`. They are infinite for a
    node that the start cannot reach.
    """
    hops_from_start: dict[int, float] = {}
    arms_that_reach: dict[int, set[int]] = {}
    earlier_nodes_by_arm: list[list[int]] = [[] for _ in draft.arms]

    for depth, arm_index, node in placed_nodes:
        earlier_nodes = earlier_nodes_by_arm[arm_index]
        parent_count = rng.randint(1, max_parents)
        if node in draft.arm_nodes:
            # It has one parent already. No other may open a shortcut, or a way from another arm.
            parent_on_arm = draft.arms[arm_index][int(depth) - 1]
            candidates = []
            for other in earlier_nodes:
                is_shortcut = hops_from_start[other] + 1 < depth
                is_from_this_arm_only = arms_that_reach[other] <= {arm_index}
                if other != parent_on_arm and is_from_this_arm_only and not is_shortcut:
                    candidates.append(other)
            parents = rng.sample(candidates, min(parent_count - 1, len(candidates)))
            hops_from_start[node] = depth
            arms_that_reach[node] = {arm_index}
        else:
            candidates = earlier_nodes
            if rng.random() < _ANY_ARM_PROBABILITY:
                candidates = list(hops_from_start)  # every node so far
            if rng.random() < _NO_PARENT_PROBABILITY:
                parent_count = 0
            parents = rng.sample(candidates, min(parent_count, len(candidates)))
            parents_hops = [hops_from_start[parent] for parent in parents]
            hops_from_start[node] = 1 + min(parents_hops, default=math.inf)
            arms_that_reach[node] = {arm for parent in parents for arm in arms_that_reach[parent]}
        draft.edges += [(parent, node) for parent in parents]
        earlier_nodes.append(node)
    return hops_from_start


def frontiers(graph: Graph, goal: int) -> list[list[int]]:
    """Returns the nodes grouped by their distance to the goal, nearest first.

    For the edges 1→2 and 3→2 and the goal 2, that is `[[2], [1, 3]]`.
    """
    distances = graph.distances_to(goal)
    nodes_at_distance: list[list[int]] = [[] for _ in range(1 + max(distances.values()))]
    for node, distance in distances.items():
        nodes_at_distance[distance].append(node)
    return nodes_at_distance


def frontier_width(graph: Graph, start: int, goal: int) -> int:
    """Returns the most nodes that a search from the goal holds at once, before it meets the start."""
    searched = frontiers(graph, goal)
    distances = graph.distances_to(goal)
    if start in distances:
        searched = searched[: distances[start]]
    return max(map(len, searched), default=1)
