"""Prompts as tensors, with their tokens grouped by role.

A variable lives at the tokens of one role and holds only nodes of its prompt. So tensors have a
column for each token of a role, and a slot for each distinct token of a prompt, whatever the size
of the vocabulary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.programs.language import Unit
from graphmech.tasks import Example, Role, Task
from graphmech.tasks.layout import Layout

ABSENT = -1e4
"""The score of a token that cannot be looked at. It is finite, so that padding makes no NaN."""


def farthest_back(layout: Layout) -> int:
    """From an edge's last token to the first of the edge before, which it may merge."""
    return 2 * len(layout.edge) + len(layout.between_edges) - 1


def _padded(rows: Sequence[Sequence[int]], filler: int) -> Int[Tensor, "row column"]:
    table = numpy.full((len(rows), max(map(len, rows))), filler)
    for number, row in enumerate(rows):
        table[number, : len(row)] = row
    return torch.from_numpy(table)


class Steps(NamedTuple):
    """Those after one role."""

    cases: Int[Tensor, " step"]
    columns: Int[Tensor, " step"]
    numbers: Int[Tensor, " step"]
    """Among all the batch's steps."""


@dataclass(frozen=True)
class Batch:
    """Cases, each in one or more runs. The model and a program both take this.

    A batch of pairs has its first prompts in run 0, and its second in run 1. Any later run is on the
    first prompts, but the units that `swaps` marks take their output from run 1.
    """

    task: Task
    tokens: Int[Tensor, "run case pos"]
    positions: dict[Role, Int[Tensor, "case column"]]
    """Of each role's tokens, padded with -1."""
    first_step: Int[Tensor, " case"]
    """The first position whose next token is asked for. All later ones are too."""
    slots: Int[Tensor, "case slot"]
    """Padded with one past the vocabulary."""
    swaps: dict[Unit, Bool[Tensor, "run case"]] = field(default_factory=dict)

    @classmethod
    def of(cls, task: Task, *versions: Sequence[Example], last_only: bool = False) -> "Batch":
        """Asks for the token after the prompt and after each of the answer's, or after the last."""
        cases = versions[0]
        found: dict[Role, list[list[int]]] = {}
        for case, example in enumerate(cases):
            for position, role in enumerate(task.layout.roles(example)):
                if role not in found:
                    found[role] = [[] for _ in cases]
                found[role][case].append(position)
        alike = zip(*versions, strict=True)
        slots = [sorted({token for example in same for token in example.tokens}) for same in alike]
        tokens = [_padded([example.tokens for example in version], 0) for version in versions]
        positions = {role: _padded(rows, -1) for role, rows in found.items()}
        ends = [len(case.tokens if last_only else case.prompt) - 1 for case in cases]
        padded = _padded(slots, len(task.vocab))
        return cls(task, torch.stack(tokens), positions, torch.tensor(ends), padded)

    def with_swaps(self, swaps: dict[Unit, Bool[Tensor, "swap case"]], count: int) -> "Batch":
        """A batch of pairs with `count` more runs."""
        marks = {unit: F.pad(marked, (0, 0, 2, 0)) for unit, marked in swaps.items()}
        return replace(self, tokens=self.tokens[[0, 1, *[0] * count]], swaps=marks)

    def swapped(self, unit: Unit) -> Float[Tensor, "run case"] | None:
        """The share of the unit's parts that each run swaps."""
        parts = [u for u in self.swaps if u.role == unit.role and u.heads[0] in unit.heads]
        return torch.stack([self.swaps[part] for part in parts]).float().mean(0) if parts else None

    @property
    def runs(self) -> int:
        return len(self.tokens)

    def __len__(self) -> int:
        return len(self.first_step)

    @cached_property
    def keys(self) -> Int[Tensor, "case key"]:
        """The positions of all tokens, role after role."""
        return torch.cat(list(self.positions.values()), 1)

    @cached_property
    def spans(self) -> dict[Role, slice]:
        """Where each role lies among the keys."""
        ends = numpy.cumsum([one.shape[1] for one in self.positions.values()]).tolist()
        return dict(zip(self.positions, map(slice, [0, *ends], ends), strict=False))

    @cached_property
    def own_nodes(self) -> dict[Role, Float[Tensor, "run case column slot"]]:
        own = {}
        for role, at in self.positions.items():
            tokens = self.tokens.take_along_dim(at.clamp(min=0)[None], 2).where(at >= 0, -1)
            own[role] = (tokens[..., None] == self.slots[:, None]).float()
        return own

    @cached_property
    def steps(self) -> dict[Role, Steps]:
        """The tokens whose next token is asked for, in the roles that have any."""
        numbers, found = self.asked.flatten().cumsum(0).view_as(self.asked) - 1, {}
        for role, at in self.positions.items():
            cases, columns = (at >= self.first_step[:, None]).nonzero(as_tuple=True)
            if len(cases):
                found[role] = Steps(cases, columns, numbers[cases, at[cases, columns]])
        return found

    @cached_property
    def asked(self) -> Bool[Tensor, "case pos"]:
        """The same tokens. Tensors over steps are in this order: by case, and then by position."""
        position = torch.arange(self.tokens.shape[2])
        return (position >= self.first_step[:, None]) & (position <= self.keys.amax(1, True))

    def distances(self, role: Role) -> Int[Tensor, "case column key"]:
        """How far back each key is from each token of the role. Negative if it cannot be seen."""
        return self._views(role)[0]

    def hidden(self, role: Role) -> Float[Tensor, "case column key"]:
        """`ABSENT` for the keys that a token of the role cannot see, and else 0."""
        return self._views(role)[1]

    @cached_property
    def _views(self) -> Callable[[Role], tuple[Tensor, Tensor]]:
        positions = self.positions
        keys = self.keys.where(self.keys >= 0, self.tokens.shape[2]).short()

        @cache
        def views(role: Role) -> tuple[Tensor, Tensor]:
            distances = positions[role].short()[..., None] - keys[:, None]
            return distances, ABSENT * (distances < 0)

        return views

    def over_keys(
        self, role: Role, values: Float[Tensor, "... column"]
    ) -> Float[Tensor, "... key"]:
        """0 for the keys of other roles."""
        span = self.spans[role]
        return F.pad(values, (span.start, self.keys.shape[1] - span.stop))
