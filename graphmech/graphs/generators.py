"""Generates a world: the random base graph of which every example is a subgraph.

Time and memory grow with the number of edges, and never with the square of the number of nodes.
"""

import math
import random
from fractions import Fraction

import networkx as nx

from graphmech.config import graph as kinds
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph, flip_at_random, smaller_first
from graphmech.graphs.world import World

_MAX_BLOCKS = 1000


def edge_count(nodes: int, density: float, directed: bool) -> int:
    """Returns floor(density × the number of possible edges).

    The arithmetic is exact, because in floats 0.7 × 90 is below 63.
    """
    ordered_pairs = nodes * (nodes - 1)
    possible_edges = ordered_pairs if directed else ordered_pairs // 2
    return math.floor(Fraction(str(density)) * possible_edges)


def generate_world(settings: kinds.GeneratedWorld, seed: int) -> World:
    """Returns the world that the settings describe. `seed` counts only if they have none."""
    if settings.seed is not None:
        seed = settings.seed
    rng = random.Random(f"world/{seed}")
    generated = _generate_with_networkx(settings, rng)

    edges: list[Edge] = list(generated.edges)
    if not settings.is_directed:
        edges = [smaller_first(edge) for edge in edges]
    elif not generated.is_directed():
        # Most generators know no directions. One for each edge keeps the number of edges.
        edges = flip_at_random(edges, rng)
    labels = tuple(str(node) for node in range(settings.nodes))
    return World(labels, Graph(tuple(sorted(edges)), settings.is_directed))


def _generate_with_networkx(settings: kinds.GeneratedWorld, rng: random.Random) -> nx.Graph:
    match settings:
        case kinds.RandomWorld():
            edges = _checked_edge_count(settings)
            return nx.gnm_random_graph(settings.nodes, edges, rng, settings.is_directed)
        case kinds.ScaleFreeWorld():
            return nx.barabasi_albert_graph(settings.nodes, _edges_per_node(settings), rng)
        case kinds.SmallWorld():
            ring_degree = 2 * _edges_per_node(settings)
            return nx.watts_strogatz_graph(settings.nodes, ring_degree, settings.rewire, rng)
        case kinds.BlockWorld():
            return _block_model(settings, rng)
        case kinds.FixedShapeWorld(kind="tree"):
            return nx.random_labeled_tree(settings.nodes, seed=rng)
        case kinds.FixedShapeWorld():
            return _grid(settings.nodes)


def _checked_edge_count(settings: kinds.ByDensity) -> int:
    """Returns the number of edges that the density asks for, or raises if no world can have it."""
    edges = edge_count(settings.nodes, settings.density, settings.is_directed)
    if not 2 <= edges <= kinds.MAX_WORLD_EDGES:
        raise GraphmechError(
            f"graph.nodes={settings.nodes} at graph.density={settings.density} gives {edges:,} "
            f"edges; change either to get 2 to {kinds.MAX_WORLD_EDGES:,}"
        )
    return edges


def _edges_per_node(settings: kinds.ScaleFreeWorld | kinds.SmallWorld) -> int:
    """Returns the whole number of edges per node that comes closest to the density."""
    per_node = max(1, round(_checked_edge_count(settings) / settings.nodes))
    if 2 * per_node >= settings.nodes:
        raise GraphmechError(
            f"graph.density={settings.density} is too dense for graph={settings.kind} "
            f"on {settings.nodes} nodes; lower it"
        )
    return per_node


def _block_model(settings: kinds.BlockWorld, rng: random.Random) -> nx.Graph:
    """Returns a stochastic block model. networkx's own would visit every pair inside a block."""
    edges = _checked_edge_count(settings)
    sizes = _block_sizes(settings.nodes, settings.blocks)
    probability_inside, probability_across = _edge_probabilities(settings, sizes, edges)
    directed = settings.is_directed
    graph = nx.DiGraph() if directed else nx.Graph()

    # The edges between blocks are those of a random graph on all nodes that leave their block.
    block_of = [block for block, size in enumerate(sizes) for _ in range(size)]
    candidates = nx.fast_gnp_random_graph(settings.nodes, probability_across, rng, directed)
    graph.add_edges_from((u, v) for u, v in candidates.edges if block_of[u] != block_of[v])

    first_node = 0
    for size in sizes:
        block = nx.fast_gnp_random_graph(size, probability_inside, rng, directed)
        graph.add_edges_from((first_node + u, first_node + v) for u, v in block.edges)
        first_node += size
    return graph


def _block_sizes(nodes: int, blocks: int) -> list[int]:
    """Returns sizes that are as equal as they can be: 10 nodes in 3 blocks give `[4, 3, 3]`."""
    max_blocks = min(nodes // 2, _MAX_BLOCKS)
    if not 2 <= blocks <= max_blocks:
        raise GraphmechError(
            f"graph.blocks={blocks} does not fit {nodes} nodes; use 2 to {max_blocks}"
        )
    size, left_over = divmod(nodes, blocks)
    return [size + 1 if block < left_over else size for block in range(blocks)]


def _edge_probabilities(
    settings: kinds.BlockWorld, sizes: list[int], edges: int
) -> tuple[float, float]:
    """Returns the probability of an edge inside a block, and that of an edge between two blocks."""
    # Pairs are counted in both orders, and so an undirected edge joins two of them.
    pairs_inside = sum(size * (size - 1) for size in sizes)
    pairs_across = settings.nodes * (settings.nodes - 1) - pairs_inside
    joined_pairs = edges if settings.is_directed else 2 * edges
    inside = joined_pairs * (1 - settings.mixing) / pairs_inside
    across = joined_pairs * settings.mixing / pairs_across
    if max(inside, across) > 1:
        raise GraphmechError(
            f"{settings.blocks} blocks cannot hold graph.density={settings.density} at "
            f"graph.mixing={settings.mixing}; lower graph.density"
        )
    return inside, across


def _grid(nodes: int) -> nx.Graph:
    """Returns a grid that is as square as it can be. Its last row may be short."""
    side = math.ceil(math.sqrt(nodes))
    square = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side), ordering="sorted")
    return square.subgraph(range(nodes))
