"""What rules are given at many steps, as arrays with one row for each step.

A set of nodes is the bits of an integer. If a prompt's nodes 4 and 7 have the bits 8 and 16, then the
set of both is 24. Keywords have the lowest bits, and are the same in every row.
"""

from collections.abc import Collection, Sequence
from copy import copy
from typing import NamedTuple

import numpy
from jaxtyping import Bool, Int, Shaped

from graphmech.rules.language import EITHER, SOURCE, TARGET, Unit
from graphmech.tasks import Role, Task
from graphmech.theories.standalone import names_a_set
from graphmech.theories.steps import THOUGHTS, Passage, Step, names_of

Sets = Shaped[numpy.ndarray, " row"]
Ends = Shaped[numpy.ndarray, "row edge"]
Kept = Bool[numpy.ndarray, "row edge"]
Rows = Int[numpy.ndarray, " row"]


class Steering(NamedTuple):
    """The rows in which one rule's heads are pointed at other edges."""

    rows: Rows
    loops: Int[numpy.ndarray, " row"]
    """Which of a walk's heads is steered. It is 0 for any other rule."""
    edges: Kept


class States:
    def __init__(self, task: Task, steps: Sequence[Step]) -> None:
        self.task, names = task, names_of(task)
        self.keywords = [f"'{word}'" for word in names.keywords]
        bits_in = {passage: self._bits(passage) for passage in {step.passage for step in steps}}
        slots = len(self.keywords) + max(map(len, bits_in.values()))
        # Python's own integers hold any number of bits, but are slower.
        self.dtype = numpy.int64 if slots < 63 else object
        self.tokens = numpy.full((len(steps), slots), -1)
        """The token that saying each bit would write."""
        most_edges = max(1, *(len(passage.edges) for passage in bits_in))
        ends = numpy.zeros((len(steps), most_edges, 2), self.dtype)
        given: dict[str, Sets] = {}
        for row, step in enumerate(steps):
            bits, edges = bits_in[step.passage], step.passage.edges
            tokens = [*names.keywords.values(), *(names.token_of(node, step.part) for node in bits)]
            self.tokens[row, : len(tokens)] = tokens
            if edges:
                ends[row, : len(edges)] = [(bits[u], bits[v]) for u, v in edges]
            for name, held in step.arguments.items():
                if name not in ("edges", "at", THOUGHTS):
                    nodes = held if names_a_set(name) else [held]
                    if name not in given:
                        given[name] = numpy.zeros(len(steps), self.dtype)
                    given[name][row] = sum(bits.get(node, 0) for node in nodes)
        self.given = list(given)
        self.singles = [name for name in given if not names_a_set(name)]
        """The given names that stand for one node."""
        self.values: dict[str, Sets | Ends] = given | {
            SOURCE: ends[..., 0].copy(),
            TARGET: ends[..., 1].copy(),
            EITHER: ends[..., 0] | ends[..., 1],
        }
        for place, word in enumerate(self.keywords):
            self.values[word] = numpy.full(len(steps), 1 << place, self.dtype)
        self.listed: Kept = ends[..., 0] != 0
        self.roles = [step.role for step in steps]
        self.steered: dict[Unit, Steering] = {}

    def _bits(self, passage: Passage) -> dict[str, int]:
        labels = passage.names.labels
        nodes = dict.fromkeys(labels[t.node] for t in passage.tokens if t.node is not None)
        for step in passage.steps:  # what is recalled from the world need not be in the prompt
            recalled = (
                held for name, held in step.arguments.items() if name.startswith("recalled_")
            )
            nodes |= dict.fromkeys(sorted(set().union(*recalled)))
        return {node: 1 << place for place, node in enumerate(nodes, len(self.keywords))}

    def __len__(self) -> int:
        return len(self.listed)

    @property
    def nothing(self) -> Sets:
        return numpy.zeros(len(self), self.dtype)

    def rows_of(self, role: Role) -> Rows:
        return numpy.array([row for row, own in enumerate(self.roles) if own == role], int)

    def take(self, rows: Rows) -> "States":
        """Returns the states of these rows, which may repeat."""
        taken = copy(self)
        taken.values = {name: values[rows] for name, values in self.values.items()}
        taken.tokens, taken.listed = self.tokens[rows], self.listed[rows]
        taken.roles = [self.roles[row] for row in rows]
        taken.steered = {}
        return taken

    def sets_of(self, tokens: Int[numpy.ndarray, " row"]) -> Sets:
        """Returns, for each row, the nodes and keywords that would write its token."""
        return self._packed(self.tokens == tokens[:, None])

    def sets_of_any(self, tokens: Sequence[Collection[int]]) -> Sets:
        """Does the same for several tokens in each row."""
        rows = zip(self.tokens.tolist(), tokens, strict=True)
        return self._packed(numpy.array([[token in some for token in row] for row, some in rows]))

    def _packed(self, is_held: Bool[numpy.ndarray, "row bit"]) -> Sets:
        bits = numpy.array([1 << place for place in range(is_held.shape[1])], self.dtype)
        return (is_held * bits).sum(1)


def sizes(sets: Sets) -> Int[numpy.ndarray, " row"]:
    """Returns how many nodes each set holds."""
    return numpy.bitwise_count(sets).astype(numpy.int16)
