"""Puts rules into the real model, in place of its attention.

Each head keeps only how much it looks at each role. A rule's heads spread that evenly over the edges
that the rule keeps, and all other heads over all tokens of the role. A copy still looks its few
places back.
"""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.models import Hooks, Intervention, Reasoner, pad
from graphmech.programs.rules.language import Rules
from graphmech.programs.rules.running import Runner
from graphmech.programs.rules.states import States, held_edges, steps_of
from graphmech.tasks import Example

Pattern = Float[Tensor, "batch head pos key"]
_UNKEPT = 1e-6
"""Where a rule keeps nothing, this leaves its heads' attention even."""


class Transplant:
    """For one batch of examples, each read to its last token."""

    def __init__(self, reasoner: Reasoner, program: Rules, read: Sequence[Example]) -> None:
        task, self.model = reasoner.task, reasoner.model
        self.tokens = pad([example.tokens for example in read], self.model.device)
        tokens = [task.layout.tokens(example) for example in read]
        numbers = {role: n for n, role in enumerate(task.layout.all_roles, start=1)}
        cpu, settings = torch.device("cpu"), self.model.settings
        roles = pad([tuple(numbers[one.role] for one in row) for row in tokens], cpu)
        held = (held_edges(task, example, program.copies) for example in read)
        edges = pad([tuple(0 if at is None else 1 + at for at in row) for row in held], cpu)
        position, edges = torch.arange(roles.shape[1]), edges - 1
        firsts = torch.tensor([len(example.prompt) - 1 for example in read])[:, None]
        self.asked = ((position >= firsts) & (roles > 0)).to(self.model.device)
        self.roles = F.one_hot(roles).float()[:, None].to(self.model.device)
        back = position[:, None] - position
        self.visible = (back >= 0).to(self.model.device)
        shape = settings.depth, len(read), settings.heads, *back.shape
        self.copied, self.kept = torch.zeros(shape).bool(), torch.ones(shape).bool()
        for copy in (copy for copy in program.copies if copy.back):
            there = (roles == numbers[copy.of])[:, None] & (back == copy.back)
            for layer, head in copy.heads:
                self.copied[layer, :, head] |= there
        steps = [steps_of(task, example, program.recalls) for example in read]
        runner, starts = Runner(States(task, steps)), torch.tensor([0, *map(len, steps)]).cumsum(0)
        rows = starts[:-1, None] + (position - firsts).clamp(min=0)
        for rule in program.rules:
            at = (roles == numbers[rule.role]).nonzero(as_tuple=True)
            rounds = runner.kept(program.rules, rule, rows[at].numpy(), edges[at].numpy())
            of_keys = edges[at[0]]
            for number, (layer, head) in enumerate(rule.heads):
                kept = torch.from_numpy(rounds[number % len(rounds)])
                kept = kept.take_along_dim(of_keys.clamp(min=0), 1) | (of_keys < 0)
                self.kept[layer, :, head][at] = kept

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
