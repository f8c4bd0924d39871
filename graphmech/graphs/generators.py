"""Random worlds. Time and memory follow the number of edges, never the square of the nodes."""

import math
import random
from fractions import Fraction

import networkx as nx

from graphmech.config import graph as kinds
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.world import World


def edge_count(nodes: int, density: float, directed: bool) -> int:
    """floor(density x pairs) in exact arithmetic: in floats, 0.7 x 90 is below 63."""
    pairs = nodes * (nodes - 1) // (1 if directed else 2)
    return math.floor(Fraction(str(density)) * pairs)


def generate_world(settings: kinds.GeneratedWorld, seed: int) -> World:
    directed = settings.directed is not False
    rng = random.Random(f"world/{seed if settings.seed is None else settings.seed}")
    match settings:
        case kinds.RandomWorld():
            drawn = nx.gnm_random_graph(settings.nodes, _edge_budget(settings), rng, directed)
        case kinds.ScaleFreeWorld():
            drawn = nx.barabasi_albert_graph(settings.nodes, _edges_per_node(settings), rng)
        case kinds.SmallWorld():
            ring_degree = 2 * _edges_per_node(settings)
            drawn = nx.watts_strogatz_graph(settings.nodes, ring_degree, settings.rewire, rng)
        case kinds.BlockWorld():
            drawn = _block_model(settings, _edge_budget(settings), rng)
        case kinds.FixedShapeWorld(kind="tree"):
            drawn = nx.random_labeled_tree(settings.nodes, seed=rng)
        case kinds.FixedShapeWorld():
            drawn = _grid(settings.nodes)
    edges: list[Edge] = list(drawn.edges)
    if directed and not drawn.is_directed():
        edges = [(u, v) if rng.random() < 0.5 else (v, u) for u, v in edges]
    elif not directed:
        edges = [(min(edge), max(edge)) for edge in edges]
    labels = tuple(str(node) for node in range(settings.nodes))
    return World(labels, Graph(tuple(sorted(edges)), directed))


def _edge_budget(settings: kinds.ByDensity) -> int:
    edges = edge_count(settings.nodes, settings.density, settings.directed is not False)
    if not 2 <= edges <= kinds.MAX_WORLD_EDGES:
        raise GraphmechError(
            f"graph.nodes={settings.nodes} at graph.density={settings.density} gives {edges:,} "
            f"edges; change either to get 2 to {kinds.MAX_WORLD_EDGES:,}"
        )
    return edges


def _edges_per_node(settings: kinds.ScaleFreeWorld | kinds.SmallWorld) -> int:
    per_node = max(1, round(_edge_budget(settings) / settings.nodes))
    if 2 * per_node >= settings.nodes:
        raise GraphmechError(
            f"graph.density={settings.density} is too dense for graph={settings.kind} "
            f"on {settings.nodes} nodes; lower it"
        )
    return per_node


def _block_model(settings: kinds.BlockWorld, edges: int, rng: random.Random) -> nx.Graph:
    nodes, blocks, mixing = settings.nodes, settings.blocks, settings.mixing
    if not 2 <= blocks <= min(nodes // 2, 1000):
        raise GraphmechError(
            f"graph.blocks={blocks} does not fit {nodes} nodes; use 2 to {min(nodes // 2, 1000)}"
        )
    directed = settings.directed is not False
    sizes = [nodes // blocks + (block < nodes % blocks) for block in range(blocks)]
    pairs_inside = sum(size * (size - 1) for size in sizes)
    arcs = edges * (1 if directed else 2)
    inside = arcs * (1 - mixing) / pairs_inside
    across = arcs * mixing / (nodes * (nodes - 1) - pairs_inside)
    if max(inside, across) > 1:
        raise GraphmechError(
            f"{blocks} blocks cannot hold graph.density={settings.density} at "
            f"graph.mixing={mixing}; lower graph.density"
        )
    # networkx's own block model visits every pair inside a block, so each is drawn sparsely here.
    drawn = nx.DiGraph() if directed else nx.Graph()
    block_of = [block for block, size in enumerate(sizes) for _ in range(size)]
    everywhere = nx.fast_gnp_random_graph(nodes, across, rng, directed)
    drawn.add_edges_from((u, v) for u, v in everywhere.edges if block_of[u] != block_of[v])
    first = 0
    for size in sizes:
        block = nx.fast_gnp_random_graph(size, inside, rng, directed)
        drawn.add_edges_from((first + u, first + v) for u, v in block.edges)
        first += size
    return drawn


def _grid(nodes: int) -> nx.Graph:
    """As square as it can be, with a short last row where the nodes don't fill it."""
    side = math.ceil(math.sqrt(nodes))
    full = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side), ordering="sorted")
    return full.subgraph(range(nodes))
