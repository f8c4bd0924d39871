"""Turns a user's graph file into a world, the base graph from which examples are sampled.

A reader gives the graph as the file states it. Here its nodes get their labels and numbers, self-loops
and repeated edges are dropped, and the user is told what was read.
"""

import logging
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx

from graphmech.config.graph import GraphFile
from graphmech.config.settings import validate_section
from graphmech.console import ASIDE
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph, smaller_first
from graphmech.graphs.reading.contents import Contents, UserFile
from graphmech.graphs.reading.formats import read_contents
from graphmech.graphs.reading.text import read_bytes
from graphmech.graphs.world import World
from graphmech.words import counted

logger = logging.getLogger(__name__)

_TextByNode = dict[Hashable, str]
"""One text for each node, by the id that the file uses for it."""


class _NodeTexts(NamedTuple):
    labels: _TextByNode
    """What prompts and figures call each node."""
    attributes: _TextByNode | None
    """Each node's attribute for `task=attributed`, if the file has one."""


def read_graph(path: str | Path, **keys: Any) -> nx.Graph:
    """Returns the graph that a job would use, with text labels. `keys` are those of `graph.*`.

    Where the file gives its nodes a letter for `task=attributed`, each has it as `attribute`.
    """
    settings = validate_section(GraphFile, "graph", keys | {"file": str(path)})
    world = read_world(settings, min_edges=1)
    graph = nx.DiGraph() if world.directed else nx.Graph()
    graph.add_nodes_from(world.labels)
    graph.add_edges_from((world.labels[u], world.labels[v]) for u, v in world.graph.edges)
    if world.attributes is not None:
        for label, attribute in zip(world.labels, world.attributes, strict=True):
            graph.nodes[label]["attribute"] = attribute
    return graph


def read_world(settings: GraphFile, min_edges: int = 2) -> World:
    """Returns the world in `graph.file`, and logs what was read and what was dropped."""
    path = Path(settings.file).expanduser()
    file = UserFile(path.name, read_bytes(path), settings)
    format_name, contents = read_contents(file)

    texts = _choose_node_texts(file, contents)
    # Nodes are numbered in the order of their labels, so the order of the file's lines does not matter.
    node_ids = sorted(texts.labels, key=lambda node: natural_order(texts.labels[node]))
    graph, dropped_edges = _simple_graph(contents, node_ids, settings.directed)

    file.check_size(len(node_ids), len(graph.edges))
    if len(graph.edges) < min_edges or len(graph.nodes) < min_edges + 1:
        raise GraphmechError(
            f"{file.name}, read as {format_name}, holds {len(graph.edges)} usable edges between "
            f"{len(graph.nodes)} nodes; a world needs more, so check the file and graph.format"
        )

    labels = tuple(texts.labels[node] for node in node_ids)
    attributes = None
    if texts.attributes is not None:
        attributes = tuple(texts.attributes[node] for node in node_ids)
    world = World(labels, graph, attributes, file.name)
    _log_reading(world, format_name, dropped_edges, contents.dropped)
    return world


def _log_reading(
    world: World, format_name: str, dropped_edges: list[str], dropped_by_reader: list[str]
) -> None:
    """Tells the user what was read. It is a warning if edges were lost."""
    direction = "directed" if world.directed else "undirected"
    summary = (
        f"Read {world.file_name} as {format_name}: "
        f"{world.size:,} nodes and {len(world.graph.edges):,} {direction} edges."
    )
    dropped = "; ".join(dropped_edges + dropped_by_reader) or "nothing"
    level = logging.WARNING if dropped_edges else logging.INFO
    logger.log(level, "%s Dropped: %s.", summary, dropped, extra=ASIDE)


def _choose_node_texts(file: UserFile, contents: Contents) -> _NodeTexts:
    """Returns each node's label and attribute, taken from the properties that the file gives its nodes.

    The label is the property that `graph.label` names, else a unique `label` or `name`, else the id.
    The attribute is the property that `graph.attribute` names, else the only one that is left.
    """
    settings = file.settings
    nodes_on_edges = [node for edge in contents.all_edges for node in edge]
    node_ids = list(dict.fromkeys([*nodes_on_edges, *contents.nodes]))
    properties = _properties_of_every_node(contents, len(node_ids))
    _check_property_exists(file, "graph.label", settings.label, properties)
    _check_property_exists(file, "graph.attribute", settings.attribute, properties)

    label_name = settings.label or _default_label_property(properties)
    labels = properties[label_name] if label_name else {node: str(node) for node in node_ids}
    _check_labels_are_unique(file, labels)

    attribute_name = settings.attribute
    other_names = [name for name in properties if name != label_name]
    if not attribute_name and len(other_names) == 1:
        attribute_name = other_names[0]
    return _NodeTexts(labels, properties[attribute_name] if attribute_name else None)


def _properties_of_every_node(contents: Contents, node_count: int) -> dict[str, _TextByNode]:
    """Returns, by name, the values of each property that all nodes have."""
    properties: dict[str, _TextByNode] = {}
    for node, node_properties in contents.nodes.items():
        for name, value in node_properties.items():
            # A nested value, such as a position or a colour, only says how to display the node.
            if value is not None and not isinstance(value, dict):
                properties.setdefault(name, {})[node] = str(value)
    return {name: values for name, values in properties.items() if len(values) == node_count}


def _check_property_exists(
    file: UserFile, config_key: str, name: str | None, properties: dict[str, _TextByNode]
) -> None:
    if name is None or name in properties:
        return
    if properties:
        advice = f"set {config_key} to one of {sorted(properties)}"
    else:
        advice = f"use GraphML, or drop {config_key}"
    raise GraphmechError(f"not every node of {file.name} has the attribute {name!r}; {advice}")


def _default_label_property(properties: dict[str, _TextByNode]) -> str | None:
    """Returns "label" or "name" if that property differs for every node, or else None."""
    for name in ("label", "name"):
        if name in properties:
            values = properties[name].values()
            if len(set(values)) == len(values):
                return name
    return None


def _check_labels_are_unique(file: UserFile, labels: _TextByNode) -> None:
    counts = Counter(labels.values())
    if len(counts) < len(labels):
        label, count = counts.most_common(1)[0]
        raise GraphmechError(
            f"{count} nodes of {file.name} are called {label!r}; rename them, or change graph.label"
        )


def natural_order(label: str) -> tuple[bool, int, str]:
    """Returns a sort key that puts numbers first, with 2 before 10, and then other text."""
    if label.isdecimal():
        return False, len(label), label
    return True, 0, label


def _simple_graph(
    contents: Contents, node_ids: list[Hashable], directed: bool | None
) -> tuple[Graph, list[str]]:
    """Returns the graph without self-loops and repeated edges, and phrases that count those.

    A node's number is its position in `node_ids`. If `directed` is None, the graph is directed if any
    edge is. In a directed graph, an undirected edge runs both ways.
    """
    if directed is None:
        directed = bool(contents.directed_edges)
    number_of = {node: number for number, node in enumerate(node_ids)}
    stated_edges = [(number_of[u], number_of[v]) for u, v in contents.all_edges]
    edges = [(u, v) for u, v in stated_edges if u != v]
    self_loop_count = len(stated_edges) - len(edges)

    if directed:
        edges += [(number_of[v], number_of[u]) for u, v in contents.undirected_edges if u != v]
    else:
        edges = [smaller_first(edge) for edge in edges]
    unique_edges = sorted(set(edges))
    repeat_count = len(edges) - len(unique_edges)

    dropped = []
    if self_loop_count:
        dropped.append(counted(self_loop_count, "self-loop"))
    if repeat_count:
        dropped.append(counted(repeat_count, "repeated edge"))
    return Graph(tuple(unique_edges), directed), dropped
