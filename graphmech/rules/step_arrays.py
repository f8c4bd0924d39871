"""The inputs of rules at many steps, as arrays with one row for each step.

A set of nodes is a bitmask. If a prompt's nodes 4 and 7 have the bits 8 and 16, then the set of both
is 24. So `a | b` is a union, `a & b` an intersection, and `a & b != 0` tells whether two sets overlap.
Keywords have the lowest bits, which are the same in every row.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy
from jaxtyping import Bool, Int, Shaped

from graphmech.rules.language import EITHER, RECALLED_PREFIX, SOURCE, TARGET, HeadGroup
from graphmech.tasks import Role, Task
from graphmech.theories.standalone import names_a_set
from graphmech.theories.steps import THOUGHTS, Passage, Step, names_of

NodeSets = Shaped[numpy.ndarray, " row"]
"""One bitmask for each row."""
EdgeEnds = Shaped[numpy.ndarray, "row edge"]
"""The bitmask of one end of each listed edge. Rows with fewer edges are padded with 0."""
EdgeMask = Bool[numpy.ndarray, "row edge"]
RowMask = Bool[numpy.ndarray, " row"]
RowIndices = Int[numpy.ndarray, " row"]

_INT64_BITS = 63
_ARGUMENTS_THAT_ARE_NOT_NODES = ("edges", "at", THOUGHTS)
_BitsByPassage = Mapping[Passage, Mapping[str, int]]
"""For each passage, the bit of each node's label."""


class SteeredRows(NamedTuple):
    """The rows in which one rule's heads are steered, and so keep other edges than its filters pass."""

    rows: RowIndices
    loops: Int[numpy.ndarray, " row"]
    """In which of a walk's loops the heads are steered. It is 0 for any other rule."""
    edges: EdgeMask
    """The edges that the rule keeps instead."""


class StepArrays:
    """Holds the listed edges, the given names and the keywords of some steps, as bitmasks."""

    def __init__(self, task: Task, steps: Sequence[Step]) -> None:
        self.task = task
        self.roles = [step.role for step in steps]
        self.keywords = [f"'{word}'" for word in names_of(task).keywords]

        passages = {step.passage for step in steps}
        node_bits = {passage: _assign_bits(passage, len(self.keywords)) for passage in passages}
        bit_count = len(self.keywords) + max(map(len, node_bits.values()))
        # Python's own integers hold any number of bits, but are slower.
        self.dtype = numpy.int64 if bit_count < _INT64_BITS else object
        self.tokens = self._encode_tokens(steps, node_bits, bit_count)
        """For each row and bit, the token that is written if that node or keyword is said."""

        given = self._encode_given_names(steps, node_bits)
        self.given_names = list(given)
        self.single_node_names = [name for name in given if not names_a_set(name)]
        """The given names that stand for one node, such as `goal`."""

        sources, targets = self._encode_edges(steps, node_bits)
        self.is_listed: EdgeMask = sources != 0
        """False for the padding after a row's last edge."""

        self.values: dict[str, NodeSets | EdgeEnds] = {
            **given,
            SOURCE: sources,
            TARGET: targets,
            EITHER: sources | targets,
        }
        """The value of every name that no rule has to make."""
        for bit, keyword in enumerate(self.keywords):
            self.values[keyword] = numpy.full(len(steps), 1 << bit, self.dtype)
        self.steered: dict[HeadGroup, SteeredRows] = {}

    def _encode_tokens(
        self, steps: Sequence[Step], node_bits: _BitsByPassage, bit_count: int
    ) -> Int[numpy.ndarray, "row bit"]:
        """Returns the token of each bit, or -1 for a bit that the row does not use."""
        names = names_of(self.task)
        tokens = numpy.full((len(steps), bit_count), -1)
        for row, step in enumerate(steps):
            node_tokens = [names.token_of(node, step.part) for node in node_bits[step.passage]]
            row_tokens = [*names.keywords.values(), *node_tokens]
            tokens[row, : len(row_tokens)] = row_tokens
        return tokens

    def _encode_given_names(
        self, steps: Sequence[Step], node_bits: _BitsByPassage
    ) -> dict[str, NodeSets]:
        given: dict[str, NodeSets] = {}
        for row, step in enumerate(steps):
            bits = node_bits[step.passage]
            for name, value in step.arguments.items():
                if name in _ARGUMENTS_THAT_ARE_NOT_NODES:
                    continue
                if name not in given:
                    given[name] = self.empty_sets()
                nodes = value if names_a_set(name) else [value]
                given[name][row] = sum(bits.get(node, 0) for node in nodes)
        return given

    def _encode_edges(
        self, steps: Sequence[Step], node_bits: _BitsByPassage
    ) -> tuple[EdgeEnds, EdgeEnds]:
        """Returns the sources and the targets of the listed edges."""
        max_edges = max(1, *(len(passage.edges) for passage in node_bits))
        sources = numpy.zeros((len(steps), max_edges), self.dtype)
        targets = numpy.zeros_like(sources)
        for row, step in enumerate(steps):
            bits = node_bits[step.passage]
            edges = step.passage.edges
            sources[row, : len(edges)] = [bits[source] for source, _ in edges]
            targets[row, : len(edges)] = [bits[target] for _, target in edges]
        return sources, targets

    def __len__(self) -> int:
        return len(self.roles)

    def empty_sets(self) -> NodeSets:
        return numpy.zeros(len(self), self.dtype)

    def rows_of(self, role: Role) -> RowIndices:
        """Returns the rows of the steps that follow a token of this role."""
        return numpy.array([row for row, other in enumerate(self.roles) if other == role], int)

    def take(self, rows: RowIndices) -> "StepArrays":
        """Returns the arrays of these rows, which may repeat. None of them is steered."""
        taken = copy(self)
        taken.roles = [self.roles[row] for row in rows]
        taken.tokens = self.tokens[rows]
        taken.is_listed = self.is_listed[rows]
        taken.values = {name: values[rows] for name, values in self.values.items()}
        taken.steered = {}
        return taken

    def decode_tokens(self, tokens: Int[numpy.ndarray, " row"]) -> NodeSets:
        """Returns, for each row's token, the set of nodes or keywords that the token could mean."""
        return self._pack(self.tokens == tokens[:, None])

    def decode_token_sets(self, tokens: Sequence[Collection[int]]) -> NodeSets:
        """Returns, for each row's tokens, the set of nodes or keywords that any of them could mean."""
        is_member = []
        for token_by_bit, wanted in zip(self.tokens.tolist(), tokens, strict=True):
            is_member.append([token in wanted for token in token_by_bit])
        return self._pack(numpy.array(is_member))

    def _pack(self, is_member: Bool[numpy.ndarray, "row bit"]) -> NodeSets:
        bits = numpy.array([1 << bit for bit in range(is_member.shape[1])], self.dtype)
        return (is_member * bits).sum(1)


def _assign_bits(passage: Passage, first_bit: int) -> dict[str, int]:
    """Returns a bit for the label of each node that the passage names or that rules may recall."""
    labels = passage.names.labels
    nodes = [labels[token.node] for token in passage.tokens if token.node is not None]
    for step in passage.steps:
        recalled: set[str] = set()
        for name, value in step.arguments.items():
            if name.startswith(RECALLED_PREFIX):
                recalled.update(value)
        nodes += sorted(recalled)
    return {node: 1 << bit for bit, node in enumerate(dict.fromkeys(nodes), first_bit)}


def set_sizes(sets: NodeSets) -> Int[numpy.ndarray, " row"]:
    """Returns how many nodes each set holds."""
    return numpy.bitwise_count(sets).astype(numpy.int16)
