"""GraphML and GEXF. networkx reads their nodes, but refuses edges that state a direction of their own."""

import io
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import networkx as nx

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import Contents, UserFile

_GRAPHML = "{http://graphml.graphdrawing.org/xmlns}"
_GEXF = "{http://www.gexf.net/1.2draft}"


def _only_graph(file: UserFile, space: str) -> tuple[Element, Element]:
    """The root and its graph. Parsed from bytes, so that the declared encoding counts."""
    root = ElementTree.fromstring(file.data.lstrip())
    own = re.sub(r"\w+$", "", root.tag)  # versions differ in their namespace, and little else
    for element in root.iter():
        if element.tag.rpartition("}")[0] == own[:-1]:
            element.tag = space + element.tag.removeprefix(own)
    graphs = root.findall(f"{space}graph")
    if len(graphs) != 1:
        raise GraphmechError(f"{file.name} holds {len(graphs)} graphs; save one graph to a file")
    return root, graphs[0]


def _take_edges(parent: Element, tag: str) -> list[Element]:
    edges = parent.findall(tag)
    parent[:] = [child for child in parent if child.tag != tag]
    return edges


def _with_edges(contents: Contents, edges: list[tuple[Element, bool]]) -> Contents:
    for edge, directed in edges:
        contents.edges(directed).append((edge.attrib["source"], edge.attrib["target"]))
    if any(len(edge) or "weight" in edge.attrib for edge, _ in edges):
        contents.dropped.append("the edges' attributes")
    return contents


def read_graphml(file: UserFile) -> Contents:
    """The nodes of a nested graph join the outer one."""
    root, top = _only_graph(file, _GRAPHML)
    edges, groups = [], set()
    for graph in list(top.iter(f"{_GRAPHML}graph")):
        default = str(graph.get("edgedefault") == "directed").lower()
        own = _take_edges(graph, f"{_GRAPHML}edge")
        edges += [(edge, edge.get("directed", default) in ("true", "1")) for edge in own]
        for node in graph.findall(f"{_GRAPHML}node[{_GRAPHML}graph]"):
            groups.add(node.attrib["id"])
            node.attrib.pop("yfiles.foldertype", None)
        if graph is not top:
            top.extend(graph)
    contents = Contents.of(nx.parse_graphml(ElementTree.tostring(root)))
    groups -= {edge.get(end) for edge, _ in edges for end in ("source", "target")}
    for group in groups:
        del contents.nodes[group]
    if groups:
        contents.dropped.append("the nodes that only hold others")
    return _with_edges(contents, edges)


def read_gexf(file: UserFile) -> Contents:
    root, graph = _only_graph(file, _GEXF)
    default = graph.get("defaultedgetype", "undirected")
    parents = list(graph.iter(f"{_GEXF}edges"))
    taken = (edge for parent in parents for edge in _take_edges(parent, f"{_GEXF}edge"))
    edges = [(edge, edge.get("type", default) == "directed") for edge in taken]
    return _with_edges(Contents.of(nx.read_gexf(io.BytesIO(ElementTree.tostring(root)))), edges)
