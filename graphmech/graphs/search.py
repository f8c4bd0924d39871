"""Graphs on which the first step cannot be found without a search of a known depth.

With a look-ahead of 2, the start S has two or three arms of two edges, and the goal ends one of them:

    S → a → b        spare nodes lead out of an arm (a → x), into one (y → d),
    S → c → d        or round one of its nodes (S → z → b)

The graph is whole before its goal is drawn, so nothing in it can tell the right arm from the others.
"""

import random
from collections.abc import Sequence
from itertools import pairwise, product

from graphmech.config.graph import Search
from graphmech.graphs.graph import Edge, Graph

_AT_THE_LONGEST = 0.6
"""The share of training graphs that take the largest look-ahead that fits. The rest draw one evenly."""
_WITH_A_STEM = 0.7
"""In training, so many also ask from a node before the start, or only first steps would learn to search."""


def search_graph(
    settings: Search, nodes: Sequence[int], rng: random.Random, training: bool
) -> Graph:
    """On some of `nodes`. Training also asks for the nodes on the way, which are nearer."""
    longest = max(1, min(settings.look_ahead, (len(nodes) - 1) // 2))
    length = longest if training and rng.random() < _AT_THE_LONGEST else rng.randint(1, longest)
    count = rng.randint(2, 3) if 3 * length < len(nodes) else 2
    start, used = nodes[0], 1 + count * length
    arms = [[start, *nodes[1 + arm : used : count]] for arm in range(count)]
    edges: list[Edge] = [edge for arm in arms for edge in pairwise(arm)]
    leaving, entering = list(nodes[1:used]), list(nodes[1:used])
    stem = nodes[used : used + (training and rng.random() < _WITH_A_STEM)]
    edges += [(node, start) for node in stem]
    # Training leans towards many spare nodes, since most mistakes are made where a search branches.
    spares = max(rng.randint(0, settings.spare) for _ in range(1 + 2 * training))
    for spare in nodes[used + len(stem) :][:spares]:
        way = rng.choice(["out", "in", "round"][: 2 + (length > 1)])
        if way == "out":
            edges.append((rng.choice(leaving), spare))
            leaving.append(spare)
        elif way == "in":
            edges.append((spare, rng.choice(entering)))
            entering.append(spare)
        else:
            arm, place = rng.choice(arms), rng.randrange(length - 1)
            edges += [(arm[place], spare), (spare, arm[place + 2])]
    goals = [goal for arm in arms for goal in (arm[1:] if training else arm[-1:])]
    return Graph(tuple(edges), True, tuple(product([start, *stem], goals)))
