"""A user's own graph as the world."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import networkx as nx

from graphmech.config.graph import GraphFile
from graphmech.config.settings import validate_section
from graphmech.console import ASIDE
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.reading.contents import Contents, UserFile
from graphmech.graphs.reading.formats import read_contents
from graphmech.graphs.reading.text import read_bytes
from graphmech.graphs.world import World

logger = logging.getLogger(__name__)


def read_graph(path: str | Path, **keys: Any) -> nx.Graph:
    """The graph that a job would use, with text labels. `keys` are those of `graph.*`.

    Where the file gives its nodes a letter for `task=attributed`, each has it as `attribute`.
    """
    world = read_world(validate_section(GraphFile, "graph", keys | {"file": str(path)}), 1)
    graph = nx.DiGraph() if world.directed else nx.Graph()
    graph.add_nodes_from(world.labels)
    graph.add_edges_from((world.labels[u], world.labels[v]) for u, v in world.graph.edges)
    for label, attribute in zip(world.labels, world.attributes or (), strict=False):
        graph.nodes[label]["attribute"] = attribute
    return graph


def read_world(settings: GraphFile, fewest_edges: int = 2) -> World:
    """Nodes are numbered in the order of their labels, so the order of the file's lines is moot."""
    path = Path(settings.file).expanduser()
    file = UserFile(path.name, read_bytes(path), settings)
    format_name, contents = read_contents(file)
    names = _names(file, contents)
    ordered = sorted(names, key=lambda node: (natural_order(names[node][0]), names[node]))
    graph, dropped = _simple_graph(contents, ordered, settings.directed)
    file.check_size(len(ordered), len(graph.edges))
    if len(graph.edges) < fewest_edges or len(graph.nodes) <= fewest_edges:
        raise GraphmechError(
            f"{file.name}, read as {format_name}, holds {len(graph.edges)} usable edges between "
            f"{len(graph.nodes)} nodes; a world needs more, so check the file and graph.format"
        )
    edges = f"{len(graph.edges):,} {'directed' if graph.directed else 'undirected'} edges"
    read = f"Read {file.name} as {format_name}: {len(ordered):,} nodes and {edges}."
    left_out = "; ".join(dropped + contents.dropped) or "nothing"
    level = logging.WARNING if dropped else logging.INFO
    logger.log(level, "%s Dropped: %s.", read, left_out, extra=ASIDE)
    labels, *attributes = zip(*(names[node] for node in ordered), strict=True)
    return World(labels, graph, next(iter(attributes), None), file.name)


def _names(file: UserFile, contents: Contents) -> dict[Any, tuple[str, ...]]:
    """Each node's label and, if it has one, its attribute."""
    settings, pairs = file.settings, contents.one_way + contents.both_ways
    nodes = {node: None for pair in pairs for node in pair} | contents.nodes
    columns: dict[str, dict[Any, str]] = {}
    for node, data in contents.nodes.items():
        for key, value in data.items():
            if not isinstance(value, dict | None):  # as the places and colours of a drawing are
                columns.setdefault(key, {})[node] = str(value)
    whole = sorted(key for key, values in columns.items() if len(values) == len(nodes))
    for key, wanted in (("graph.label", settings.label), ("graph.attribute", settings.attribute)):
        if wanted is not None and wanted not in whole:
            fix = f"set {key} to one of {whole}" if whole else f"use GraphML, or drop {key}"
            raise GraphmechError(
                f"not every node of {file.name} has the attribute {wanted!r}; {fix}"
            )
    distinct = [key for key in whole if len(set(columns[key].values())) == len(nodes)]
    label = settings.label or next((key for key in ("label", "name") if key in distinct), None)
    others = [key for key in whole if key != label]
    attribute = settings.attribute or (others[0] if len(others) == 1 else None)
    labels = columns[label] if label else {node: str(node) for node in nodes}
    for text, count in Counter(labels.values()).most_common(1):
        if count > 1:
            raise GraphmechError(
                f"{count} nodes of {file.name} are called {text!r}; rename them, or change graph.label"
            )
    return {n: (labels[n], columns[attribute][n]) if attribute else (labels[n],) for n in nodes}


def natural_order(label: str) -> tuple[bool, int, str]:
    """Numbers first, with 2 before 10."""
    return not label.isdecimal(), len(label) * label.isdecimal(), label


def _simple_graph(
    contents: Contents, ordered: list[Any], directed: bool | None
) -> tuple[Graph, list[str]]:
    """With what was dropped. In a directed world, an undirected edge runs both ways."""
    directed = bool(contents.one_way) if directed is None else directed
    number = {node: place for place, node in enumerate(ordered)}
    edges = [(number[u], number[v]) for u, v in contents.one_way + contents.both_ways]
    if directed:
        edges += [(number[v], number[u]) for u, v in contents.both_ways if u != v]
    kept = sorted({(u, v) if directed or u < v else (v, u) for u, v in edges if u != v})
    loops = sum(u == v for u, v in edges)
    counts = {"self-loop": loops, "repeated edge": len(edges) - len(kept) - loops}
    dropped = [f"{n:,} {what}{'s' * (n > 1)}" for what, n in counts.items() if n]
    return Graph(tuple(kept), directed), dropped
