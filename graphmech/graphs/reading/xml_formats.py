"""Reads GraphML and GEXF.

networkx refuses a file in which edges differ in whether they are directed. So the edges are taken out
of the XML and read here, and networkx reads the nodes from what is left.
"""

import io
import re
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import networkx as nx

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import Contents, UserFile

# The namespaces that networkx expects, as ElementTree writes them in front of a tag's name.
_GRAPHML = "{http://graphml.graphdrawing.org/xmlns}"
_GEXF = "{http://www.gexf.net/1.2draft}"


class _XmlEdge(NamedTuple):
    element: Element
    directed: bool


def read_graphml(file: UserFile) -> Contents:
    """Reads GraphML, in which a node may hold a whole graph. Such a graph's nodes join the outer one."""
    root = _parse_into_namespace(file, _GRAPHML)
    outer_graph = _only_graph(file, root, _GRAPHML)
    edges = []
    container_ids = set()
    for graph in list(outer_graph.iter(f"{_GRAPHML}graph")):
        edges += _remove_graphml_edges(graph)
        for container in graph.findall(f"{_GRAPHML}node[{_GRAPHML}graph]"):
            container_ids.add(container.attrib["id"])
            # networkx goes into a nested graph that has this mark of yEd's. Its nodes are moved to
            # the outer graph below, so they would then be read twice.
            container.attrib.pop("yfiles.foldertype", None)
        if graph is not outer_graph:
            outer_graph.extend(graph)  # flattens: the nested graph's nodes join the outer one
    contents = Contents.from_networkx(nx.parse_graphml(ElementTree.tostring(root)))

    # A container with no edge of its own only groups other nodes, and is not one itself.
    ids_on_edges = {edge.element.get(end) for edge in edges for end in ("source", "target")}
    mere_containers = container_ids - ids_on_edges
    for node in mere_containers:
        del contents.nodes[node]
    if mere_containers:
        contents.dropped.append("the nodes that only hold others")

    _add_edges(contents, edges)
    return contents


def _remove_graphml_edges(graph: Element) -> list[_XmlEdge]:
    """Removes a graph's own edges from the XML, and returns them."""
    edges = []
    for element in _remove_children(graph, f"{_GRAPHML}edge"):
        if "directed" in element.attrib:
            directed = element.get("directed") in ("true", "1")
        else:
            directed = graph.get("edgedefault") == "directed"
        edges.append(_XmlEdge(element, directed))
    return edges


def read_gexf(file: UserFile) -> Contents:
    root = _parse_into_namespace(file, _GEXF)
    graph = _only_graph(file, root, _GEXF)
    default_type = graph.get("defaultedgetype", "undirected")
    edges = []
    for edge_list in list(graph.iter(f"{_GEXF}edges")):
        for element in _remove_children(edge_list, f"{_GEXF}edge"):
            directed = element.get("type", default_type) == "directed"
            edges.append(_XmlEdge(element, directed))
    contents = Contents.from_networkx(nx.read_gexf(io.BytesIO(ElementTree.tostring(root))))
    _add_edges(contents, edges)
    return contents


def _parse_into_namespace(file: UserFile, namespace: str) -> Element:
    """Returns the XML's root, with the tags of the root's own namespace moved into `namespace`.

    The versions of a format differ in their namespace and in little else, so networkx then reads all.
    """
    root = ElementTree.fromstring(file.data.lstrip())  # as bytes, so its declared encoding counts
    file_namespace = _namespace_of(root)
    for element in root.iter():
        if _namespace_of(element) == file_namespace:
            element.tag = namespace + element.tag.removeprefix(file_namespace)
    return root


def _namespace_of(element: Element) -> str:
    """Returns `{uri}` for the tag `{uri}node`, and an empty text for the tag `node`."""
    namespace = re.match(r"\{.*\}", element.tag)
    return namespace[0] if namespace else ""


def _only_graph(file: UserFile, root: Element, namespace: str) -> Element:
    graphs = root.findall(f"{namespace}graph")
    if len(graphs) != 1:
        raise GraphmechError(f"{file.name} holds {len(graphs)} graphs; save one graph to a file")
    return graphs[0]


def _remove_children(parent: Element, tag: str) -> list[Element]:
    """Removes the children that have this tag, and returns them."""
    removed = parent.findall(tag)
    parent[:] = [child for child in parent if child.tag != tag]
    return removed


def _add_edges(contents: Contents, edges: list[_XmlEdge]) -> None:
    for element, directed in edges:
        contents.add_edge(element.attrib["source"], element.attrib["target"], directed)
    # An edge's attributes are its child elements, except for GEXF's weight.
    if any(len(element) > 0 or "weight" in element.attrib for element, _ in edges):
        contents.dropped.append("the edges' attributes")
