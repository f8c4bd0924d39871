"""The formats that networkx, scipy and pydot read, guarded where those would give another graph."""

import io
import json
import re
from collections.abc import Iterator
from itertools import product
from typing import Any

import networkx as nx

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import Contents, UserFile

MAX_DOT_BYTES = 200_000
"""pydot's parser takes about a second for each thousand edges."""


def read_gml(file: UserFile) -> Contents:
    text = re.sub(r"(?m)^\s*Creator [^\"\n]*$", "", file.text)  # Gephi leaves out its quotes
    # As a multigraph, or networkx refuses a repeated edge.
    marked = re.sub(r"^(\s*graph\s*\[)", r"\1 multigraph 1 ", text, count=1, flags=re.M)
    return Contents.of(nx.parse_gml(text if "multigraph" in text else marked, label=None))


def read_node_link(file: UserFile) -> Contents:
    record = json.loads(file.text)
    keys = [key for key in ("links", "edges") if isinstance(record, dict) and key in record]
    if not keys:
        raise GraphmechError(
            f'{file.name} is JSON with no "links" or "edges"; write it with '
            "networkx.node_link_data, or as an edge list"
        )
    record = {"directed": True, "nodes": []} | record | {"multigraph": True}
    graph = nx.node_link_graph(record, edges=keys[0])
    if 0 < len(record["nodes"]) != len(graph):
        raise GraphmechError(
            f"{file.name} lists {len(record['nodes']):,} nodes, but with those that its edges name "
            f'there are {len(graph):,}; give each node its own "id", and use those in the edges'
        )
    return Contents.of(graph)


def read_pajek(file: UserFile) -> Contents:
    """A section at a time: networkx would read edges that follow arcs as arcs."""
    sections: list[list[str]] = []
    for line in filter(None, map(str.strip, file.lines)):
        if line.startswith("*"):
            sections.append([line.lower()])
        elif not line.startswith("%"):
            sections[-1].append(line)
    contents = Contents()
    for heading, *lines in sections:
        match heading.split():
            case ["*network", *_] if not contents.nodes:
                pass
            case ["*vertices", count, *_] if not contents.nodes:
                file.check_size(int(count), 0)
                contents.nodes = {str(number + 1): {} for number in range(int(count))}
                for line in lines:  # or nodes that share a label would become one
                    for label, data in nx.parse_pajek(["*vertices 1", line]).nodes(data=True):
                        contents.nodes[data["id"]] = {"label": label}
            case ["*arcs" | "*edges" as kind, *_]:
                if short := next((line for line in lines if len(line.split()) < 2), None):
                    raise ValueError(f"the line {short!r} lacks a node")
                pairs = nx.parse_pajek(["*vertices 0", "*arcs", *lines]).edges()
                contents.edges(kind == "*arcs").extend(pairs)
            case ["*arcslist" | "*edgeslist" as kind, *_]:
                pairs = nx.parse_adjlist(lines, create_using=nx.MultiDiGraph).edges()
                contents.edges(kind == "*arcslist").extend(pairs)
            case _:
                raise GraphmechError(
                    f"{file.name} has a section {heading!r}, which is not read; "
                    "save one network, with *Vertices and *Arcs or *Edges"
                )
    named = {node for pair in contents.one_way + contents.both_ways for node in pair}
    for node in named - {*contents.nodes}:
        raise GraphmechError(
            f"{file.name} has {node!r} where a vertex's number belongs; save one whole relation"
        )
    return contents


def read_matrix_market(file: UserFile) -> Contents:
    """Nodes count from 1, as in the file."""
    import scipy.io
    import scipy.sparse

    data = "\n".join([*filter(None, map(str.strip, file.lines)), ""]).encode()
    rows, columns, entries, _, values, symmetry = scipy.io.mminfo(io.BytesIO(data))
    if rows != columns:
        raise GraphmechError(
            f"{file.name} is a matrix of {rows:,} by {columns:,}; an adjacency matrix is square"
        )
    file.check_size(rows, entries)
    matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(data)))
    directed = symmetry == "general"
    sources, targets = (matrix if directed else scipy.sparse.tril(matrix)).nonzero()
    contents = Contents(nodes={node + 1: {} for node in range(rows)})
    pairs = zip((sources + 1).tolist(), (targets + 1).tolist(), strict=True)
    contents.edges(directed).extend(pairs)
    contents.dropped += ["the weights"] * (values != "pattern")
    return contents


def read_dot(file: UserFile) -> Contents:
    """From pydot's own tree: networkx loses the edges of subgraphs, and takes ports for nodes."""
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
    list(_dot_nodes(graphs[0].obj_dict, contents, graphs[0].get_type() == "digraph"))
    return contents


def _dot_nodes(part: Any, contents: Contents, directed: bool) -> Iterator[str]:
    """The nodes of an edge's end or of a subgraph. Its own nodes and edges go into `contents`."""
    if isinstance(part, str):
        yield _dot_name(part)
        return
    edges = [one for parallel in part["edges"].values() for one in parallel]
    ways = [edge["attributes"].get("dir", "").strip('"') for edge in edges]
    if "back" in ways or any("dir" in one["attributes"] for one in part["nodes"].get("edge", ())):
        raise ValueError("dir=back and edge [dir=...] are not read; write edges as they run")
    for name, statements in part["nodes"].items():
        if name.lower() not in ("node", "edge", "graph"):
            yield (node := _dot_name(name))
            for key, value in (pair for one in statements for pair in one["attributes"].items()):
                if key == "label":  # the others say how to draw it
                    contents.nodes.setdefault(node, {})[key] = _dot_name(value, ports=False)
            contents.nodes.setdefault(node, {})
    for edge, way in zip(edges, ways, strict=True):
        sources, targets = (list(_dot_nodes(end, contents, directed)) for end in edge["points"])
        contents.edges(directed and way not in ("both", "none")).extend(product(sources, targets))
        yield from sources + targets
    for subgraph in (one for named in part["subgraphs"].values() for one in named):
        yield from _dot_nodes(subgraph, contents, directed)


def _dot_name(written: str, ports: bool = True) -> str:
    if quoted := re.match(r'"((?:[^"\\]|\\.)*)"', written, re.S):
        return quoted[1].replace('\\"', '"')
    return written.partition(":")[0] if ports else written
