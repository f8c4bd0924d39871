"""What the reader of every format takes, a `UserFile`, and what it returns, `Contents`."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import networkx as nx

from graphmech.config.graph import MAX_WORLD_EDGES, MAX_WORLD_NODES, GraphFile
from graphmech.errors import GraphmechError
from graphmech.graphs.reading.text import as_text, tidy_label

NodePair = tuple[Any, Any]
"""An edge's source and target, by the ids that the file uses for them."""

_DOS_END_OF_FILE = "\x1a"


@dataclass(frozen=True)
class UserFile:
    """A file's name and unzipped bytes, with the user's `graph.*` settings for reading it."""

    name: str
    data: bytes
    settings: GraphFile

    @cached_property
    def text(self) -> str:
        return as_text(self.name, self.data).rstrip(_DOS_END_OF_FILE)

    @cached_property
    def lines(self) -> list[str]:
        return re.split(r"\r\n|\r|\n", self.text)

    def check_size(self, nodes: int, edges: int) -> None:
        """Raises if the file has more nodes or edges than a world may."""
        if nodes > MAX_WORLD_NODES or edges > MAX_WORLD_EDGES:
            raise GraphmechError(
                f"{self.name} has {nodes:,} nodes and {edges:,} edges, and the limits are "
                f"{MAX_WORLD_NODES:,} and {MAX_WORLD_EDGES:,}; use a part of the graph"
            )


@dataclass
class Contents:
    """A graph as its file states it. It may have self-loops, repeats, and edges of both sorts."""

    directed_edges: list[NodePair] = field(default_factory=list)
    undirected_edges: list[NodePair] = field(default_factory=list)
    nodes: dict[Hashable, dict[str, Any]] = field(default_factory=dict)
    """Each node's attributes, by its id. A node that only an edge names may be left out."""
    dropped: list[str] = field(default_factory=list)
    """What the reader passed over, such as "the weights". The user is told."""

    @classmethod
    def from_networkx(cls, graph: nx.Graph) -> Self:
        defaults = graph.graph.get("node_default", {})
        nodes = {node: defaults | attributes for node, attributes in graph.nodes(data=True)}
        contents = cls(nodes=nodes)
        for source, target in graph.edges():
            contents.add_edge(source, target, graph.is_directed())
        if any(attributes.keys() - {"id"} for _, _, attributes in graph.edges(data=True)):
            contents.dropped.append("the edges' attributes")
        return contents

    @property
    def all_edges(self) -> list[NodePair]:
        return self.directed_edges + self.undirected_edges

    def add_edge(self, source: Any, target: Any, directed: bool) -> None:
        edges = self.directed_edges if directed else self.undirected_edges
        edges.append((source, target))

    def with_tidy_ids(self) -> "Contents":
        """Returns a copy in which `" Hazel "` and `"Hazel"` are one node, as they are in a table."""

        def tidy(node: Any) -> Any:
            return tidy_label(node) if isinstance(node, str) else node

        return Contents(
            [(tidy(source), tidy(target)) for source, target in self.directed_edges],
            [(tidy(source), tidy(target)) for source, target in self.undirected_edges],
            {tidy(node): attributes for node, attributes in self.nodes.items()},
            self.dropped,
        )
