"""The graphs of `experiment=chain_program`, as a user's own kind."""

import random
from collections.abc import Sequence
from itertools import pairwise

from graphmech import Graph, GraphKind


class Chain(GraphKind):
    def draw(self, nodes: Sequence[int], rng: random.Random) -> Graph:
        return Graph(tuple(pairwise(nodes)))
