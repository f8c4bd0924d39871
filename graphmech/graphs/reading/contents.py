"""What every reader takes, and what it returns."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import networkx as nx

from graphmech.config.graph import MAX_WORLD_EDGES, MAX_WORLD_NODES, GraphFile
from graphmech.errors import GraphmechError
from graphmech.graphs.reading.text import as_text, tidy_label

Pair = tuple[Any, Any]


@dataclass(frozen=True)
class UserFile:
    name: str
    data: bytes
    settings: GraphFile

    @cached_property
    def text(self) -> str:
        return as_text(self.name, self.data).rstrip("\x1a")

    @cached_property
    def lines(self) -> list[str]:
        return re.split(r"\r\n|\r|\n", self.text)

    def check_size(self, nodes: int, edges: int) -> None:
        if nodes > MAX_WORLD_NODES or edges > MAX_WORLD_EDGES:
            raise GraphmechError(
                f"{self.name} has {nodes:,} nodes and {edges:,} edges, and the limits are "
                f"{MAX_WORLD_NODES:,} and {MAX_WORLD_EDGES:,}; use a part of the graph"
            )


@dataclass
class Contents:
    one_way: list[Pair] = field(default_factory=list)
    both_ways: list[Pair] = field(default_factory=list)
    """The edges that the file calls undirected."""
    nodes: dict[Hashable, dict[str, Any]] = field(default_factory=dict)
    """With their attributes. A node that only an edge names may be left out."""
    dropped: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, graph: nx.Graph) -> Self:
        defaults = graph.graph.get("node_default", {})
        contents = cls(nodes={node: defaults | data for node, data in graph.nodes(data=True)})
        contents.edges(graph.is_directed()).extend(graph.edges())
        if any(data.keys() - {"id"} for _, _, data in graph.edges(data=True)):
            contents.dropped.append("the edges' attributes")
        return contents

    def edges(self, directed: bool) -> list[Pair]:
        return self.one_way if directed else self.both_ways

    def tidied(self) -> "Contents":
        """Return the contents with `" Hazel "` and `"Hazel"` as one node, as they are in a table."""

        def tidy(node: Any) -> Any:
            return tidy_label(node) if isinstance(node, str) else node

        return Contents(
            [(tidy(source), tidy(target)) for source, target in self.one_way],
            [(tidy(source), tidy(target)) for source, target in self.both_ways],
            {tidy(node): attributes for node, attributes in self.nodes.items()},
            self.dropped,
        )
