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
from graphmech.graphs.own_kinds import GraphKind, build_kind, draw_checked, edges_as_set_by
from graphmech.graphs.reading.files import read_world
from graphmech.graphs.search import search_graph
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

    @property
    def is_own_kind(self) -> bool:
        return isinstance(self.settings, kinds.OwnKind)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        if isinstance(self.settings, kinds.NamedNodes):
            return self.settings.labels
        return tuple(map(str, range(self.settings.nodes)))

    @cached_property
    def own_kind(self) -> GraphKind:
        assert isinstance(self.settings, kinds.OwnKind)
        return build_kind(self.settings)


@dataclass(frozen=True)
class FreshSampler:
    graphs: FreshGraphs
    settings: DataSettings
    training: bool = False

    def sample(self, rng: random.Random, size: int, around: Sequence[int] = ()) -> Graph:
        graphs = self.graphs
        nodes = rng.sample(range(graphs.size), min(size, graphs.size))
        asked: tuple[Edge, ...] = ()
        match graphs.settings:
            case kinds.FreshRandom(density=density):
                possible = list((permutations if graphs.directed else combinations)(nodes, 2))
                edges = rng.sample(possible, edge_count(len(nodes), density, graphs.directed))
            case kinds.FreshTree():
                edges = _binary_tree(nodes, rng)
            case kinds.PathStar(arms=arms):
                used = nodes[: 1 + (len(nodes) - 1) // arms * arms]
                edges = [(used[max(0, place - arms)], used[place]) for place in range(1, len(used))]
            case kinds.Search():
                drawn = search_graph(graphs.settings, nodes, rng, self.training)
                edges, asked = list(drawn.edges), drawn.asked
            case kinds.OwnKind():
                drawn = draw_checked(graphs.own_kind, nodes, rng)
                edges, asked = edges_as_set_by(graphs.settings, drawn), drawn.asked
        return listed(rng, Graph(tuple(edges), graphs.directed, asked), nodes, self.settings)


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


def sampler_of(graphs: GraphSource, settings: DataSettings, training: bool = False) -> Sampler:
    if isinstance(graphs, World):
        return SubgraphSampler(graphs, settings)
    return FreshSampler(graphs, settings, training)
