"""The world: the large base graph from which every example's subgraph is sampled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from graphmech.graphs.graph import Graph


@dataclass(frozen=True)
class World:
    """A graph whose nodes are numbered from 0, with the text that stands for each of them."""

    labels: tuple[str, ...]
    graph: Graph
    attributes: tuple[str, ...] | None = None
    """Each node's attribute for `task=attributed`, if the user's file gives one."""
    file_name: str | None = None
    """The name of the user's file, or None for a generated world."""

    @property
    def size(self) -> int:
        """Returns the number of nodes, with those that have no edge."""
        return len(self.labels)

    @property
    def directed(self) -> bool:
        return self.graph.directed

    @cached_property
    def neighbours(self) -> dict[int, list[int]]:
        """Returns the nodes that share an edge with each node, in either direction."""
        graph = self.graph
        return {
            node: sorted({*graph.successors[node], *graph.predecessors[node]})
            for node in graph.nodes
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "labels": self.labels,
            "directed": self.directed,
            "edges": self.graph.edges,
            "attributes": self.attributes,
            "file_name": self.file_name,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "World":
        labels = tuple(record["labels"])
        edges = tuple((u, v) for u, v in record["edges"])
        graph = Graph(edges, record["directed"])
        if not set(graph.nodes) <= set(range(len(labels))):
            raise ValueError("an edge names a node that has no label")
        attributes = tuple(record["attributes"]) if record["attributes"] else None
        return cls(labels, graph, attributes, record["file_name"])
