"""Reads Pajek's networks, in which arcs are directed and edges are not.

    *Vertices 3
    1 "Ann"
    *Arcs
    1 2
    *Edges
    2 3

networkx is given one section at a time, because it would read edges that follow arcs as arcs.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import networkx as nx

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import Contents, UserFile


class _Section(NamedTuple):
    heading: str
    """The line that starts with `*`, in lower case."""
    lines: list[str]


def read_pajek(file: UserFile) -> Contents:
    contents = Contents()
    for heading, lines in _split_into_sections(file):
        match heading.split():
            case ["*network", *_] if not contents.nodes:
                pass
            case ["*vertices", count, *_] if not contents.nodes:
                file.check_size(int(count), 0)
                contents.nodes = _read_vertices(int(count), lines)
            case ["*arcs" | "*edges" as keyword, *_]:
                for source, target in _parse_pairs(lines).edges():
                    contents.add_edge(source, target, directed=keyword == "*arcs")
            case ["*arcslist" | "*edgeslist" as keyword, *_]:
                for source, target in nx.parse_adjlist(lines, create_using=nx.MultiDiGraph).edges():
                    contents.add_edge(source, target, directed=keyword == "*arcslist")
            case _:
                raise GraphmechError(
                    f"{file.name} has a section {heading!r}, which is not read; "
                    "save one network, with *Vertices and *Arcs or *Edges"
                )

    nodes_on_edges = {node for edge in contents.all_edges for node in edge}
    if unknown_nodes := nodes_on_edges - contents.nodes.keys():
        raise GraphmechError(
            f"{file.name} has {min(unknown_nodes)!r} where a vertex's number belongs; "
            "save one whole relation"
        )
    return contents


def _split_into_sections(file: UserFile) -> list[_Section]:
    sections = []
    for line in map(str.strip, file.lines):
        if line.startswith("*"):
            sections.append(_Section(line.lower(), []))
        elif line and not line.startswith("%"):
            sections[-1].lines.append(line)
    return sections


def _read_vertices(count: int, lines: list[str]) -> dict[Hashable, dict[str, Any]]:
    """Returns the vertices from 1 to `count`, each with its label if a line gives one."""
    nodes: dict[Hashable, dict[str, Any]] = {str(number): {} for number in range(1, count + 1)}
    # Each line is parsed alone, or networkx would merge vertices that share a label.
    for line in lines:
        for label, attributes in nx.parse_pajek(["*vertices 1", line]).nodes(data=True):
            nodes[attributes["id"]] = {"label": label}
    return nodes


def _parse_pairs(lines: list[str]) -> nx.MultiDiGraph:
    """Returns a graph with one edge for each line, between the vertices' numbers."""
    for line in lines:
        if len(line.split()) < 2:  # networkx would pass over it in silence
            raise ValueError(f"the line {line!r} lacks a node")
    return nx.parse_pajek(["*vertices 0", "*arcs", *lines])
