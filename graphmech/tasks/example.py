"""One question about one subgraph, and what is known of each token of its answer."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy

from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import fingerprint
from graphmech.tasks.vocab import Tokens

StepKind = Literal["first", "later", "forced"]
STEP_KINDS: tuple[StepKind, ...] = ("first", "later", "forced")


class Query(NamedTuple):
    """A task's query form, such as `"S {} E {} PATH"`, and the nodes that fill it."""

    form: str
    nodes: tuple[int, ...] = ()

    def relabelled(self, new_id: dict[int, int]) -> "Query":
        return Query(self.form, tuple(new_id.get(node, node) for node in self.nodes))


class Evidence(NamedTuple):
    """Why an answer token is right. Edges are given by their place in the prompt's list."""

    edges: tuple[int, ...]
    needed: int
    """The edge that the token cannot do without; causal tests delete it."""
    kind: StepKind = "first"


class Choice(NamedTuple):
    """One token of a right answer."""

    right: frozenset[int]
    offered: frozenset[int] = frozenset()
    """What the listed edges from the current node would write. Empty where no edge is walked."""
    edges_left: int = 0

    @property
    def can_go_wrong(self) -> bool:
        return bool(self.offered - self.right)


@dataclass(frozen=True, slots=True)
class Example:
    graph: Graph
    query: Query
    listing: Tokens
    """What all prompts about the graph start with: usually `<START>` and the edge list."""
    question: Tokens
    answer: Tokens
    """A whole answer ends with `<END>`; a typed prompt may hold only the start of one."""

    @property
    def prompt(self) -> Tokens:
        return self.listing + self.question

    @property
    def tokens(self) -> Tokens:
        return self.listing + self.question + self.answer

    @property
    def mark(self) -> int:
        return mark_of(self.graph, self.query)


Marks = numpy.ndarray
NO_MARKS: Marks = numpy.zeros(0, numpy.uint64)


def mark_of(graph: Graph, query: Query) -> int:
    """What splits keep apart: the fingerprint of the graph or, where no edges are listed, of the query."""
    ends = [(query.nodes[0], query.nodes[-1])] if query.nodes else []
    return fingerprint(graph if graph.edges else Graph(tuple(ends)))
