"""Reads Graphviz's DOT.

It walks pydot's parse tree itself, because networkx loses the edges of subgraphs, and takes the port
in `a:north` for part of the node's name. In that tree, a graph or subgraph is a dict:

    "nodes"      maps each name to a list of its statements, each with its "attributes"
    "edges"      maps each pair of ends to a list of edges, each with its "points" and "attributes"
    "subgraphs"  maps each name to a list of such dicts
"""

import re
from itertools import chain, product
from typing import Any

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import Contents, UserFile

MAX_DOT_BYTES = 200_000
"""pydot's parser takes about a second for each thousand edges."""
_KEYWORDS = ("node", "edge", "graph")
"""pydot lists statements that set defaults, such as `node [shape=box]`, among the nodes."""
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"', re.DOTALL)

_Tree = dict[str, Any]


def read_dot(file: UserFile) -> Contents:
    from pydot import dot_parser

    if len(file.data) > MAX_DOT_BYTES:
        raise GraphmechError(
            f"{file.name} is over the limit of {MAX_DOT_BYTES // 1000} kB for DOT; "
            "convert it with Graphviz's gv2gml"
        )
    graphs = dot_parser.graphparser.parse_string(file.text, parse_all=True)
    if len(graphs) != 1:
        raise GraphmechError(f"{file.name} holds {len(graphs)} graphs; save one graph to a file")
    contents = Contents()
    _add_graph(contents, graphs[0].obj_dict, directed=graphs[0].get_type() == "digraph")
    return contents


def _add_graph(contents: Contents, graph: _Tree, directed: bool) -> list[str]:
    """Adds a graph's or subgraph's nodes and edges to `contents`, and returns the nodes it names."""
    edges = list(chain.from_iterable(graph["edges"].values()))
    edge_defaults = graph["nodes"].get("edge", ())
    sets_default_direction = any("dir" in statement["attributes"] for statement in edge_defaults)
    if sets_default_direction or any(_direction(edge) == "back" for edge in edges):
        raise ValueError("dir=back and edge [dir=...] are not read; write edges as they run")

    nodes = []
    for written_name, statements in graph["nodes"].items():
        if written_name.lower() in _KEYWORDS:
            continue
        node = _node_name(written_name)
        nodes.append(node)
        attributes = contents.nodes.setdefault(node, {})
        for statement in statements:
            if "label" in statement["attributes"]:  # the other attributes only say how it looks
                attributes["label"] = _unquote(statement["attributes"]["label"])

    for edge in edges:
        source_end, target_end = edge["points"]
        sources = _add_edge_end(contents, source_end, directed)
        targets = _add_edge_end(contents, target_end, directed)
        is_one_way = directed and _direction(edge) not in ("both", "none")
        for source, target in product(sources, targets):
            contents.add_edge(source, target, is_one_way)
        nodes += sources + targets

    for subgraph in chain.from_iterable(graph["subgraphs"].values()):
        nodes += _add_graph(contents, subgraph, directed)
    return nodes


def _add_edge_end(contents: Contents, end: str | _Tree, directed: bool) -> list[str]:
    """Returns the nodes at one end of an edge. A subgraph, as in `a -> {b c}`, is also added."""
    if isinstance(end, str):
        return [_node_name(end)]
    return _add_graph(contents, end, directed)


def _direction(edge: _Tree) -> str:
    return edge["attributes"].get("dir", "").strip('"')


def _node_name(written: str) -> str:
    """Returns a name without its quotes and its port: `a:north` and `"a":north` both give `a`."""
    if _QUOTED.match(written):
        return _unquote(written)
    return written.partition(":")[0]


def _unquote(written: str) -> str:
    if quoted := _QUOTED.match(written):
        return quoted[1].replace('\\"', '"')
    return written
