"""Samples each example's subgraph from the world, the large graph that all examples share.

It also holds two steps that fresh graphs take too: putting the edges in the order of a prompt, and
assigning a graph to train, val or test. The split follows from a hash of the edges, so no graph is in
two splits, and no list of graphs has to be kept.
"""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from graphmech.config.settings import DataSettings
from graphmech.graphs.graph import Graph, flip_at_random, smaller_first
from graphmech.graphs.world import World

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


def fingerprint(graph: Graph) -> int:
    """Returns a hash of the edge set that is the same in every process and on every machine."""
    edges = graph.edges if graph.directed else map(smaller_first, graph.edges)
    text = ",".join([f"{u}>{v}" for u, v in sorted(edges)])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def split_of(graph_hash: int) -> Split:
    """Returns the split of the graph with this fingerprint: a tenth are test, and a tenth val."""
    last_digit = graph_hash % 10
    if last_digit == 0:
        return "test"
    if last_digit == 1:
        return "val"
    return "train"


def drop_and_shuffle_edges(
    rng: random.Random, graph: Graph, nodes: Sequence[int], settings: DataSettings
) -> Graph:
    """Returns the graph as a prompt lists it, following `data.edge_drop` and `data.edge_order`."""
    drop_count = round(settings.edge_drop * len(graph.edges))
    return shuffle_edges(rng, graph, nodes, settings.edge_order, drop_count)


def shuffle_edges(
    rng: random.Random, graph: Graph, nodes: Sequence[int], order: str, drop_count: int = 0
) -> Graph:
    """Returns the graph with its edges shuffled, and `drop_count` random ones left out.

    An undirected edge is written either way round. If `order` is "by_source", the edges from each
    node stand together, and these groups come in a random order.
    """
    kept_count = len(graph.edges) - drop_count
    edges = rng.sample(graph.edges, kept_count)
    if not graph.directed:
        edges = flip_at_random(edges, rng)
    if order == "by_source":
        rank = {node: rng.random() for node in nodes}
        edges.sort(key=lambda edge: rank[edge[0]])
    return Graph(tuple(edges), graph.directed, graph.asked)


@dataclass(frozen=True)
class SubgraphSampler:
    """Draws connected subgraphs of a world by snowball sampling."""

    world: World
    settings: DataSettings

    def sample(self, rng: random.Random, size: int, around: Sequence[int] = ()) -> Graph:
        """Returns an induced subgraph on up to `size` nodes, with its edges as a prompt lists them.

        It is grown from the nodes in `around`, or else from one random node.
        """
        first_nodes = around or [rng.choice(self.world.graph.nodes)]
        nodes = self._grow(rng, size, first_nodes)
        return drop_and_shuffle_edges(rng, self.world.graph.induced(nodes), nodes, self.settings)

    def _grow(self, rng: random.Random, size: int, first_nodes: Sequence[int]) -> list[int]:
        """Returns up to `size` nodes, added in layers. Each layer samples the last one's neighbours."""
        # A layer never takes over half of the nodes, or small subgraphs would all be stars.
        max_layer_size = max(1, min(self.settings.fanout, size // 2))
        chosen = list(first_nodes)
        layer = list(first_nodes)
        while len(chosen) < size:
            candidates = self._new_neighbours(layer, chosen)
            if not candidates:  # the last layer is a dead end, so go on from any chosen node
                candidates = self._new_neighbours(chosen, chosen)
            if not candidates:
                break
            layer_size = min(max_layer_size, len(candidates), size - len(chosen))
            layer = rng.sample(candidates, layer_size)
            chosen += layer
        return chosen

    def _new_neighbours(self, nodes: list[int], chosen: list[int]) -> list[int]:
        """Returns the neighbours of `nodes` that are not yet chosen, sorted."""
        neighbours_of = self.world.neighbours
        neighbours: set[int] = set().union(*[neighbours_of[node] for node in nodes])
        return sorted(neighbours.difference(chosen))
