"""Which heads and MLPs the model needs: each in turn is replaced by its mean over examples.

Prompts differ in length, so the mean is taken over tokens of the same role. An ablated head then
still says what kind of token it is on, and nothing about the example.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.models import GPT, Hooks, Reasoner, Stream, length_batches, pad
from graphmech.models.precision import full_float32
from graphmech.patching.activations import Name, next_logits
from graphmech.tasks import Example

_TOKENS_PER_BATCH = 1024


class RoleMeans:
    """Of some activations. A role that the examples never have gets a mean of 0."""

    def __init__(
        self, reasoner: Reasoner, examples: Sequence[Example], names: Sequence[Name]
    ) -> None:
        self._reasoner, self._sums = reasoner, dict[tuple[str, int], Tensor]()
        self._numbers = {role: n for n, role in enumerate(reasoner.task.layout.all_roles, start=1)}
        self._counts = self._roles(examples).flatten().bincount(minlength=len(self._numbers) + 1)

        def add(name: Name, rows: list[int], batch: Tensor) -> None:
            by_token = batch.movedim(-2, 1).flatten(0, 1)
            roles = self._roles([examples[n] for n in rows])
            empty = by_token.new_zeros(len(self._counts), *by_token.shape[1:])
            self._sums.setdefault(name[:2], empty).index_add_(0, roles.flatten(), by_token)

        prompts = [example.tokens for example in examples]
        next_logits(
            reasoner.model, prompts, lambda rows: [n.watched(partial(add, n, rows)) for n in names]
        )

    def _roles(self, examples: Sequence[Example]) -> Int[Tensor, "batch pos"]:
        """By number. Padding has 0."""
        roles = map(self._reasoner.task.layout.roles, examples)
        numbered = [tuple(map(self._numbers.__getitem__, row)) for row in roles]
        return pad(numbered, self._reasoner.model.device)

    def at(self, name: Name, examples: Sequence[Example]) -> Float[Tensor, "batch *head pos width"]:
        means = self._sums[name[:2]].movedim(0, -1) / self._counts.clamp(min=1)
        return means.movedim(-1, 0)[self._roles(examples)].movedim(1, -2)


class Ablations(NamedTuple):
    intact: float
    """The mean probability of a right token, at steps that rest on evidence."""
    losses: Float[Tensor, "layer unit"]
    """How far it falls. A layer's units are its heads and then its MLP."""
    steps: int


def _chance_of_right(model: GPT, hidden: Stream, right: Bool[Tensor, "batch pos vocab"]) -> float:
    """The probability of a right token, summed over the positions that have one."""
    asked = right.any(2)
    return float(model.unembed(hidden[asked]).softmax(-1)[right[asked]].sum())


@torch.no_grad()
@full_float32()
def mean_ablations(reasoner: Reasoner, references: Sequence[Example]) -> Ablations | None:
    """None if no step of the reference answers rests on evidence."""
    model, task, units = reasoner.model, reasoner.task, []
    for layer in range(model.settings.depth):
        units += [Name("mixed", layer, head) for head in range(model.settings.heads)]
        units.append(Name("mlp_out", layer))
    means = RoleMeans(reasoner, references, [unit for unit in units if not unit.head])
    totals, steps = torch.zeros(1 + len(units), dtype=torch.float64), 0
    for rows in length_batches([example.tokens for example in references], _TOKENS_PER_BATCH):
        batch = [references[row] for row in rows]
        tokens = pad([example.tokens for example in batch], model.device)
        right = torch.zeros(*tokens.shape, len(task.vocab), dtype=torch.bool, device=model.device)
        for row, example in enumerate(batch):
            by_step = zip(task.evidence(example), task.right_tokens(example), strict=True)
            for position, (evidence, options) in enumerate(by_step, len(example.prompt) - 1):
                right[row, position, list(options)] = evidence is not None
        steps += int(right.any(2).sum())
        intact = Hooks(keep=["residual"])
        totals[0] += _chance_of_right(model, model.hidden(tokens, hooks=intact), right)
        positions = torch.arange(tokens.shape[1], device=model.device)[None]
        for trial, unit in enumerate(units, start=1):
            ablated = Hooks(interventions=[unit.changed(model, tokens >= 0, means.at(unit, batch))])
            if model.settings.feeds_back:
                hidden = model.hidden(tokens, hooks=ablated)
            else:  # the layers below the unit are unchanged, so the pass starts at its own
                stream = intact.seen["residual"][unit.layer]
                hidden = model.hidden_from(unit.layer, stream, positions, ablated)
            totals[trial] += _chance_of_right(model, hidden, right)
    if not steps:
        return None
    losses = (totals[0] - totals[1:]).view(model.settings.depth, -1) / steps
    return Ablations(float(totals[0]) / steps, losses, steps)
