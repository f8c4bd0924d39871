"""Draw subgraphs of the world, and assign each to a split."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from graphmech.config.settings import DataSettings
from graphmech.graphs.graph import Graph
from graphmech.graphs.world import World

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
_SPLIT_OF_TENTH: tuple[Split, ...] = ("test", "val", *(SPLITS[:1] * 8))


def fingerprint(graph: Graph) -> int:
    """A hash of the edge set that is the same in every process and on every machine."""
    edges = graph.edges if graph.directed else [(min(edge), max(edge)) for edge in graph.edges]
    text = ",".join([f"{u}>{v}" for u, v in sorted(edges)])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def split_of(mark: int) -> Split:
    """For the fingerprint of a sampled graph."""
    return _SPLIT_OF_TENTH[mark % 10]


def listed(rng: random.Random, graph: Graph, nodes: Sequence[int], settings: DataSettings) -> Graph:
    """The graph as a prompt lists it: less the dropped edges, and in a random order."""
    dropped = round(settings.edge_drop * len(graph.edges))
    return in_order(rng, graph, nodes, settings.edge_order, dropped)


def in_order(
    rng: random.Random, graph: Graph, nodes: Sequence[int], order: str, dropped: int = 0
) -> Graph:
    edges = rng.sample(graph.edges, len(graph.edges) - dropped)
    if not graph.directed:
        edges = [(u, v) if rng.random() < 0.5 else (v, u) for u, v in edges]
    if order == "by_source":
        rank = {node: rng.random() for node in nodes}
        edges.sort(key=lambda edge: rank[edge[0]])
    return Graph(tuple(edges), graph.directed, graph.asked)


@dataclass(frozen=True)
class SubgraphSampler:
    world: World
    settings: DataSettings

    def sample(self, rng: random.Random, size: int, around: Sequence[int] = ()) -> Graph:
        """Up to `size` connected nodes, grown from `around` or a random centre, less dropped edges."""
        nodes = self._grow(rng, size, around or [rng.choice(self.world.graph.nodes)])
        return listed(rng, self.world.graph.induced(nodes), nodes, self.settings)

    def _grow(self, rng: random.Random, size: int, start: Sequence[int]) -> list[int]:
        # A ring never takes over half of the nodes, or small subgraphs would all be stars.
        ring_size = max(1, min(self.settings.fanout, size // 2))
        chosen, ring = list(start), list(start)
        while len(chosen) < size:
            options = self._frontier(ring, chosen) or self._frontier(chosen, chosen)
            if not options:
                break
            ring = rng.sample(options, min(ring_size, len(options), size - len(chosen)))
            chosen += ring
        return chosen

    def _frontier(self, ring: list[int], chosen: list[int]) -> list[int]:
        neighbours = self.world.neighbours
        return sorted(set().union(*[neighbours[node] for node in ring]).difference(chosen))
