"""Turns the settings into a source of graphs, and a sampler that draws each example's graph from it.

A source is either a `World`, the one large graph of which all examples are subgraphs, or
`FreshGraphs`, which stands for a new graph in each example. Each has its own sampler.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

from graphmech.config import graph as kinds
from graphmech.config.settings import DataSettings
from graphmech.graphs.generators import edge_count, generate_world
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.own_kinds import GraphKind, build_kind, draw_checked, with_direction
from graphmech.graphs.reading.files import read_world
from graphmech.graphs.search import draw_search_graph
from graphmech.graphs.subgraphs import SubgraphSampler, drop_and_shuffle_edges
from graphmech.graphs.world import World


@dataclass(frozen=True)
class FreshGraphs:
    """A source whose examples share only their node labels, so a model has no edges to memorize."""

    settings: kinds.Fresh

    @property
    def size(self) -> int:
        """Returns the number of labels in the pool."""
        return len(self.labels)

    @property
    def directed(self) -> bool:
        return self.settings.is_directed

    @property
    def is_own_kind(self) -> bool:
        """Returns whether the graphs come from a generator that the user wrote."""
        return isinstance(self.settings, kinds.OwnKind)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        if isinstance(self.settings, kinds.NamedNodes):
            return self.settings.labels
        return tuple(str(node) for node in range(self.settings.nodes))

    @cached_property
    def own_kind(self) -> GraphKind:
        """Returns the user's generator, which is built once."""
        assert isinstance(self.settings, kinds.OwnKind)
        return build_kind(self.settings)


@dataclass(frozen=True)
class FreshSampler:
    """Draws a new graph for each example."""

    graphs: FreshGraphs
    settings: DataSettings
    training: bool = False
    """Only `graph=search` draws other graphs for training than for testing."""

    def sample(self, rng: random.Random, size: int, around: Sequence[int] = ()) -> Graph:
        """Returns a graph on up to `size` random labels, with its edges as a prompt lists them.

        `around` is there to match `SubgraphSampler.sample`. It names nodes of a world, so it is unused.
        """
        pool_size = self.graphs.size
        nodes = rng.sample(range(pool_size), min(size, pool_size))
        return drop_and_shuffle_edges(rng, self._draw(nodes, rng), nodes, self.settings)

    def _draw(self, nodes: Sequence[int], rng: random.Random) -> Graph:
        kind = self.graphs.settings
        directed = kind.is_directed
        match kind:
            case kinds.FreshRandom():
                return Graph(_random_edges(nodes, kind.density, directed, rng), directed)
            case kinds.FreshTree():
                return Graph(_binary_tree_edges(nodes, rng), directed)
            case kinds.PathStar():
                return Graph(_path_star_edges(nodes, kind.arms), directed)
            case kinds.Search():
                graph = draw_search_graph(kind, nodes, rng, self.training)
                return Graph(graph.edges, directed, graph.asked)
            case kinds.OwnKind():
                graph = draw_checked(self.graphs.own_kind, nodes, rng)
                return with_direction(graph, kind.directed)
            case kinds.NamedNodes():
                raise AssertionError("data files bring their own graphs, so none is drawn")


def _random_edges(
    nodes: Sequence[int], density: float, directed: bool, rng: random.Random
) -> tuple[Edge, ...]:
    possible_edges = permutations(nodes, 2) if directed else combinations(nodes, 2)
    return tuple(rng.sample(list(possible_edges), edge_count(len(nodes), density, directed)))


def _binary_tree_edges(nodes: Sequence[int], rng: random.Random) -> tuple[Edge, ...]:
    """Returns a tree whose root is the first node. Each later node becomes a random free child."""
    root = nodes[0]
    free_parents = [root, root]  # a node is here once for each child that it can still take
    edges = []
    for node in nodes[1:]:
        parent = free_parents.pop(rng.randrange(len(free_parents)))
        edges.append((parent, node))
        free_parents += [node, node]
    return tuple(edges)


def _path_star_edges(nodes: Sequence[int], arms: int) -> tuple[Edge, ...]:
    """Returns arms of equal length that lead from the first node. Nodes that are left over go unused.

    The nodes are dealt to the arms in turn, so 0 to 5 with two arms give 0→1→3 and 0→2→4.
    """
    centre, *outer_nodes = nodes
    arm_length = len(outer_nodes) // arms
    arm_ends = [centre] * arms
    edges = []
    for turn, node in enumerate(outer_nodes[: arms * arm_length]):
        arm = turn % arms
        edges.append((arm_ends[arm], node))
        arm_ends[arm] = node
    return tuple(edges)


GraphSource = World | FreshGraphs
Sampler = SubgraphSampler | FreshSampler


def make_source(settings: kinds.GraphSettings, seed: int) -> GraphSource:
    if isinstance(settings, kinds.Fresh):
        return FreshGraphs(settings)
    if isinstance(settings, kinds.GraphFile):
        return read_world(settings)
    return generate_world(settings, seed)


def make_sampler(graphs: GraphSource, settings: DataSettings, training: bool = False) -> Sampler:
    if isinstance(graphs, World):
        return SubgraphSampler(graphs, settings)
    return FreshSampler(graphs, settings, training)
