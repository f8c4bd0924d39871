"""What rules are given at each step of many answers, as arrays. A set of nodes is an integer's bits."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy
import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor

from graphmech.programs.language import Unit
from graphmech.programs.names import RESERVED, identifier
from graphmech.programs.rules.language import CURRENT, EITHER, NOTED, SOURCE, TARGET, Copy, Rules
from graphmech.programs.standalone import Node, given_at_each_token
from graphmech.tasks import Example, Role, Task
from graphmech.tasks.roles import SCRATCHPAD

Sets = Shaped[numpy.ndarray, " row"]
Ends = Shaped[numpy.ndarray, "row edge"]
Kept = Bool[numpy.ndarray, "row edge"]


def given_name(task: Task, role: Role) -> str:
    """What rules call the node that a token of the role names."""
    if role.name == "answer":
        return CURRENT if task.answers_are_paths else f"node_{role.place}"
    return NOTED if role.name == "scratchpad" else identifier(role.name, RESERVED)


def held_edges(task: Task, example: Example, copies: Sequence[Copy]) -> list[int | None]:
    """For each token, the edge that a head reads by looking at it.

    In `1 2 | 3 4`, a model may merge the first edge into the 3 or the 4, which then stands for it.
    """
    tokens, held = task.layout.tokens(example), []
    backs = [copy for copy in copies if copy.role.is_listed and copy.role.holds_nodes]
    for at, token in enumerate(tokens):
        read = (
            tokens[at - c.back] for c in backs if c.role == token.role and c.back and at >= c.back
        )
        before = {one.role.name for one in read if token.edge and one.edge == token.edge - 1}
        held.append(token.edge and token.edge - ({SOURCE, TARGET} <= before))
    return held


def reads_scratchpad(program: Rules, unit: Unit) -> bool:
    """Whether a lower layer has given each node of the scratchpad the edges that end at it."""
    filling = (rule for rule in program.rules if rule.fills_scratchpad)
    return any(min(rule.heads).layer < min(unit.heads).layer for rule in filling)


def edge_table(
    task: Task,
    examples: Sequence[Example],
    copies: Sequence[Copy],
    in_scratchpad: bool,
    shape: Sequence[int],
) -> Bool[Tensor, "example token edge"]:
    """`held_edges`, padded. With `in_scratchpad`, its nodes also stand for the edges into them."""
    table = numpy.zeros((len(examples), *shape), bool)
    for rows, example in zip(table, examples, strict=True):
        for at, edge in enumerate(held_edges(task, example, copies)):
            if edge is not None:
                rows[at, edge] = True
        for at, token in enumerate(task.layout.tokens(example) if in_scratchpad else ()):
            if token.role == SCRATCHPAD:
                rows[at, : len(example.graph.edges)] = [
                    v == token.node for _, v in example.graph.edges
                ]
    return torch.from_numpy(table)


@lru_cache(maxsize=4)
def node_facts(task: Task, recalls: bool) -> dict[str, Any]:
    """What `given_at_each_token` must know of a task."""
    layout = task.layout
    roles = sorted(role for role in layout.all_roles if role.holds_nodes)
    return {
        "given": {str(one): [given_name(task, one), layout.parts.index(one.part)] for one in roles},
        "nodes": layout.names,
        "world": list(task.world.graph.index) if recalls else [],
    }


class Step(NamedTuple):
    role: Role
    edges: Sequence[tuple[Node, Node]]
    given: dict[str, Any]
    part: int
    """Of a node's name, that comes next."""
    swapped: Unit | None = None
    """The rule whose sets are taken from the second step of its group."""


def steps_of(task: Task, example: Example, recalls: bool) -> list[Step]:
    """After the prompt, and after each token of the answer."""
    roles, first = task.layout.roles(example), len(example.prompt) - 1
    found = given_at_each_token(example.tokens, roles, node_facts(task, recalls), first)
    return [Step(role, *one) for role, one in zip(roles[first:], found, strict=True)]


class States:
    """One row for each step. The steps of a group give a node the same bit, and keywords come first."""

    def __init__(self, task: Task, groups: Sequence[Sequence[Step]]) -> None:
        self.task, steps = task, [step for group in groups for step in group]
        keywords = {f"'{task.vocab.words[token]}'": token for token in task.layout.keyword_roles}
        self.singles: dict[str, None] = {}
        """The given names that stand for one node."""
        given: list[dict[str, int]] = []
        edges, tokens, partners = list[list[tuple[int, int]]](), list[list[int]](), list[int]()
        self.nodes: list[dict[Node, int]] = []
        """For each row, the bit of each node."""
        for group in groups:
            bits: dict[Node, int] = {}

            def bit(node: Node, bits: dict[Node, int] = bits) -> int:
                return bits.setdefault(node, 1 << len(bits) + len(keywords))

            for number, step in enumerate(group):
                is_new = not number or step.edges is not group[number - 1].edges
                edges.append([(bit(u), bit(v)) for u, v in step.edges] if is_new else edges[-1])
                given.append({})
                for name, held in step.given.items():
                    is_set = isinstance(held, frozenset)
                    given[-1][name] = sum(map(bit, held)) if is_set else bit(held)
                    self.singles |= {} if is_set else {name: None}
            partners += [len(partners) + (len(group) > 1)] * len(group)
            self.nodes += [bits] * len(group)
            tokens += [[*keywords.values(), *(n[step.part] for n in bits)] for step in group]
        slots, most = max(map(len, tokens)), max(1, *map(len, edges))
        kind = numpy.int64 if slots < 63 else object
        self.bits = numpy.array([1 << slot for slot in range(slots)], kind)
        self.tokens = numpy.array([row + [-1] * (slots - len(row)) for row in tokens])
        """What saying each slot writes."""
        pairs = numpy.array([row + [(0, 0)] * (most - len(row)) for row in edges], kind)
        self.listed: Kept = pairs[..., 0] != 0
        self.counts = self.listed.sum(1).clip(1)
        self.values: dict[str, Sets | Ends] = {
            SOURCE: pairs[..., 0].copy(),
            TARGET: pairs[..., 1].copy(),
            EITHER: pairs[..., 0] | pairs[..., 1],
        }
        self.nothing: Sets = numpy.zeros(len(steps), kind)
        self.keywords = list(keywords)
        self.given = list(dict.fromkeys(name for row in given for name in row))
        self.values |= {name: self.nothing + (1 << n) for n, name in enumerate(keywords)}
        self.values |= {n: numpy.array([row.get(n, 0) for row in given], kind) for n in self.given}
        self.partners, self.swapped = numpy.array(partners), _rows_by([s.swapped for s in steps])
        self.rows: dict[Role, Int[numpy.ndarray, " row"]] = _rows_by([s.role for s in steps])

    def __len__(self) -> int:
        return len(self.nothing)

    def unpacked(self, sets: Sets) -> Bool[numpy.ndarray, "row slot"]:
        return sets[:, None] & self.bits != 0

    def as_tokens(self, sets: Sets) -> list[frozenset[int]]:
        held = zip(self.tokens, self.unpacked(sets), strict=True)
        return [frozenset(tokens[there].tolist()) for tokens, there in held]


def _rows_by(keys: Sequence[Any]) -> dict[Any, Int[numpy.ndarray, " row"]]:
    rows: dict[Any, list[int]] = {}
    for row, key in enumerate(keys):
        rows.setdefault(key, []).append(row)
    return {key: numpy.array(some) for key, some in rows.items() if key}
