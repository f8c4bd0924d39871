"""Where examples' graphs come from: one world that all share, or a fresh graph for each."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

from graphmech.config import graph as kinds
from graphmech.config.settings import DataSettings
from graphmech.graphs.generators import edge_count, generate_world
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.reading.files import read_world
from graphmech.graphs.subgraphs import SubgraphSampler, listed
from graphmech.graphs.world import World


@dataclass(frozen=True)
class FreshGraphs:
    """Examples share only their labels, so there is nothing for a model to recall."""

    settings: kinds.Fresh

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def directed(self) -> bool:
        return self.settings.directed is not False

    @cached_property
    def labels(self) -> tuple[str, ...]:
        if isinstance(self.settings, kinds.NamedNodes):
            return self.settings.labels
        return tuple(map(str, range(self.settings.nodes)))


@dataclass(frozen=True)
class FreshSampler:
    graphs: FreshGraphs
    settings: DataSettings

    def sample(self, rng: random.Random, size: int, around: Sequence[int] = ()) -> Graph:
        graphs = self.graphs
        nodes = rng.sample(range(graphs.size), min(size, graphs.size))
        match graphs.settings:
            case kinds.FreshRandom(density=density):
                possible = list((permutations if graphs.directed else combinations)(nodes, 2))
                edges = rng.sample(possible, edge_count(len(nodes), density, graphs.directed))
            case kinds.FreshTree():
                edges = _binary_tree(nodes, rng)
            case kinds.PathStar(arms=arms):
                used = nodes[: 1 + (len(nodes) - 1) // arms * arms]
                edges = [(used[max(0, place - arms)], used[place]) for place in range(1, len(used))]
        return listed(rng, Graph(tuple(edges), graphs.directed), nodes, self.settings)


def _binary_tree(nodes: Sequence[int], rng: random.Random) -> list[Edge]:
    """Each node in turn takes one of the free places for a child, of which every node has two."""
    free, edges = [nodes[0]] * 2, []
    for node in nodes[1:]:
        edges.append((free.pop(rng.randrange(len(free))), node))
        free += [node] * 2
    return edges


GraphSource = World | FreshGraphs
Sampler = SubgraphSampler | FreshSampler


def make_source(settings: kinds.GraphSettings, seed: int) -> GraphSource:
    if isinstance(settings, kinds.Fresh):
        return FreshGraphs(settings)
    if isinstance(settings, kinds.GraphFile):
        return read_world(settings)
    return generate_world(settings, seed)


def sampler_of(graphs: GraphSource, settings: DataSettings) -> Sampler:
    if isinstance(graphs, World):
        return SubgraphSampler(graphs, settings)
    return FreshSampler(graphs, settings)
