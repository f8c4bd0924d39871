"""The world: the large graph from which every example's subgraph is drawn."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from graphmech.graphs.graph import Graph


@dataclass(frozen=True)
class World:
    """Nodes are numbered from 0, and `labels` holds the text of each."""

    labels: tuple[str, ...]
    graph: Graph
    attributes: tuple[str, ...] | None = None
    file_name: str | None = None

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def directed(self) -> bool:
        return self.graph.directed

    @cached_property
    def neighbours(self) -> dict[int, list[int]]:
        """Adjacent nodes, ignoring direction."""
        graph = self.graph
        return {u: sorted({*graph.successors[u], *graph.predecessors[u]}) for u in graph.nodes}

    def to_json(self) -> dict[str, Any]:
        record = {"labels": self.labels, "directed": self.directed, "edges": self.graph.edges}
        return record | {"attributes": self.attributes, "file_name": self.file_name}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "World":
        labels = tuple(record["labels"])
        graph = Graph(tuple((u, v) for u, v in record["edges"]), record["directed"])
        if not set(graph.nodes) <= set(range(len(labels))):
            raise ValueError("an edge names a node that has no label")
        attributes = record["attributes"]
        return cls(labels, graph, attributes and tuple(attributes), record["file_name"])
