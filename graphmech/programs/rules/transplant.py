"""Puts rules into the real model, in place of its attention.

Each head keeps only how much it looks at each role. A rule's heads spread that evenly over the edges
that the rule keeps, and all other heads over all tokens of the role. A copy still looks its few
places back, or at its own token.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import accumulate

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.models import Hooks, Intervention, Reasoner, length_batches, pad
from graphmech.programs.rules.language import Rules
from graphmech.programs.rules.running import Runner
from graphmech.programs.rules.states import (
    States,
    edge_table,
    held_edges,
    reads_scratchpad,
    steps_of,
)
from graphmech.tasks import Example
from graphmech.tasks.roles import SCRATCHPAD

Pattern = Float[Tensor, "batch head pos key"]
_UNKEPT = 1e-6
"""Where a rule keeps nothing, this leaves its heads' attention even."""
_TOKENS_PER_BATCH = 1500


class Transplant:
    """For one batch of examples, each read to its last token."""

    def __init__(self, reasoner: Reasoner, program: Rules, read: Sequence[Example]) -> None:
        task, self.model, self.read = reasoner.task, reasoner.model, read
        self.tokens = pad([example.tokens for example in read], self.model.device)
        tokens = [task.layout.tokens(example) for example in read]
        numbers = {role: n for n, role in enumerate(task.layout.all_roles, start=1)}
        cpu, settings = torch.device("cpu"), self.model.settings
        roles = pad([tuple(numbers[one.role] for one in row) for row in tokens], cpu)
        held = (held_edges(task, example, program.copies) for example in read)
        edges = pad([tuple(at or 0 for at in row) for row in held], cpu)
        position = torch.arange(roles.shape[1])
        firsts = torch.tensor([len(example.prompt) - 1 for example in read])[:, None]
        self.asked = ((position >= firsts) & (roles > 0)).to(self.model.device)
        self.roles = F.one_hot(roles).float()[:, None].to(self.model.device)
        back = position[:, None] - position
        self.visible = (back >= 0).to(self.model.device)
        shape: tuple[int, ...] = settings.depth, len(read), settings.heads, *back.shape
        self.copied, self.kept = torch.zeros(shape).bool(), torch.ones(shape).bool()
        for copy in (copy for copy in program.copies if copy.back is not None):
            there = (roles == numbers[copy.of])[:, None] & (back == copy.back)
            for layer, head in copy.heads:
                self.copied[layer, :, head] |= there
        steps = [steps_of(task, example, program.recalls) for example in read]
        runner, starts = Runner(States(task, steps)), torch.tensor([0, *map(len, steps)]).cumsum(0)
        rows = starts[:-1, None] + (position - firsts).clamp(min=0)
        shape = len(position), runner.states.listed.shape[1]
        table = cache(partial(edge_table, task, read, program.copies, shape=shape))
        for rule in program.rules:
            at = (roles == numbers[rule.role]).nonzero(as_tuple=True)
            rounds = runner.kept(program.rules, rule, rows[at].numpy(), edges[at].numpy())
            through = reads_scratchpad(program, rule.unit)
            of_keys = table(through)[at[0]]
            noted = (roles[at[0]] == numbers.get(SCRATCHPAD, -1)) & (back[at[1]] >= 0) & through
            for number, (layer, head) in enumerate(rule.heads):
                kept = torch.from_numpy(rounds[number % len(rounds)])
                dropped = of_keys.any(2) & ~(of_keys & kept[:, None]).any(2)
                # A noted node that no edge ends at is only looked at by a rule that takes them all.
                dropped |= noted & ~of_keys.any(2) & (dropped & noted).any(1, keepdim=True)
                self.kept[layer, :, head][at] = ~dropped

    def _spread(
        self, copied: Bool[Tensor, "..."], kept: Bool[Tensor, "..."], real: Pattern
    ) -> Pattern:
        copied, kept = copied.to(real.device), kept.to(real.device)
        weights = (kept + _UNKEPT) * (self.visible & ~copied)
        each = ((real * ~copied) @ self.roles) / (weights @ self.roles).clamp(min=_UNKEPT)
        return real * copied + weights * (each @ self.roles.mT)

    @torch.no_grad()
    def tops(self, blind: bool = False, changes: Sequence[Intervention] = ()) -> list[int]:
        """The model's token at each step. If `blind`, the rules' heads attend evenly too."""
        patterns = [
            Intervention("pattern", layer, None, partial(self._spread, copied, kept | blind))
            for layer, (copied, kept) in enumerate(zip(self.copied, self.kept, strict=True))
        ]
        hidden = self.model.hidden(self.tokens, hooks=Hooks(interventions=[*patterns, *changes]))
        return self.model.unembed(hidden[self.asked]).argmax(1).tolist()


def transplants(
    reasoner: Reasoner, program: Rules, read: Sequence[Example]
) -> Iterator[tuple[Transplant, list[int]]]:
    """One for each batch of like lengths, with the numbers of its steps among those of all examples."""
    starts = [0, *accumulate(len(one.answer) + 1 for one in read)]
    for cases in length_batches([one.tokens for one in read], _TOKENS_PER_BATCH):
        steps = [step for case in cases for step in range(starts[case], starts[case + 1])]
        yield Transplant(reasoner, program, [read[case] for case in cases]), steps
