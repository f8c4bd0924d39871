"""The data that tasks work with.

An `Example` is a graph, a `Query` about it, and their tokens. `Evidence` and `Choice` each describe one
token of a right answer.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy

from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import fingerprint
from graphmech.tasks.vocab import Tokens

StepKind = Literal["first", "later", "forced"]
"""Whether a step is an answer's first or a later one. It is forced if only one edge can be taken."""
STEP_KINDS: tuple[StepKind, ...] = ("first", "later", "forced")


class Query(NamedTuple):
    """A task's query form, such as `"S {} E {} PATH"`, and the nodes that fill it."""

    form: str
    nodes: tuple[int, ...] = ()

    def relabelled(self, new_id: dict[int, int]) -> "Query":
        return Query(self.form, tuple(new_id.get(node, node) for node in self.nodes))


class Evidence(NamedTuple):
    """The edges that make an answer token right, each as its index in the prompt's edge list."""

    edges: tuple[int, ...]
    needed: int
    """The one of those edges that the token needs most. Causal tests delete it."""
    kind: StepKind = "first"


class Choice(NamedTuple):
    """The alternatives at one token of a right answer."""

    right: frozenset[int]
    """The tokens that would be right here."""
    offered: frozenset[int] = frozenset()
    """The tokens that the edges out of the current node lead to. It is empty where no edge is walked."""
    edges_left: int = 0
    """How many edges the path has still to walk, this one included."""

    @property
    def can_go_wrong(self) -> bool:
        """Whether some offered token is not right."""
        return bool(self.offered - self.right)


@dataclass(frozen=True, slots=True)
class Example:
    """One question about one graph. Its tokens are the listing, the question and the answer, in turn."""

    graph: Graph
    query: Query
    listing: Tokens
    """The prefix that all prompts about the graph share: usually `<START>` and the edge list."""
    question: Tokens
    """The rest of the prompt, such as `S 1 E 4 PATH`."""
    answer: Tokens
    """A whole answer ends with `<END>`. A prompt that a user typed may hold only the start of one."""

    @property
    def prompt(self) -> Tokens:
        return self.listing + self.question

    @property
    def tokens(self) -> Tokens:
        return self.listing + self.question + self.answer

    @property
    def split_hash(self) -> int:
        """The hash by which the splits are kept apart. See `split_hash`."""
        return split_hash(self.graph, self.query)


Hashes = numpy.ndarray
"""An array of the hashes of examples."""
NO_HASHES: Hashes = numpy.zeros(0, numpy.uint64)


def split_hash(graph: Graph, query: Query) -> int:
    """Returns the hash of an example's edges. No two splits may have examples with the same hash.

    An example that lists no edges is hashed by the first and the last node of its query.
    """
    if graph.edges:
        return fingerprint(graph)
    if not query.nodes:
        return fingerprint(Graph(()))
    ends = (query.nodes[0], query.nodes[-1])
    return fingerprint(Graph((ends,)))
