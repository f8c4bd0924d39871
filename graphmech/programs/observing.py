"""What the model does: what it says, where its heads look, and what swaps change."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.models import Intervention
from graphmech.models.gpt import GPT, Heads, Hooks, attention_scores
from graphmech.programs.batch import Batch
from graphmech.programs.language import Unit
from graphmech.tasks import Role

_TOKENS_PER_PASS = 2048
OfHead = Float[Tensor, "row pos d_head"]
Pattern = Float[Tensor, "run case column key"]
LEAST_GAP = 1.0
"""An effect is a share of the gap in logits, so a smaller gap counts as this one."""


@dataclass(frozen=True)
class Observed:
    """The model on one batch."""

    batch: Batch
    logits: Float[Tensor, "run step vocab"]
    attention: dict[Unit, Pattern]


class _Watcher(Hooks):
    """Keeps the attention of some units, in some of a batch's cases."""

    def __init__(
        self, batch: Batch, cases: slice, watched: Sequence[Unit], swaps: Iterable[Intervention]
    ) -> None:
        super().__init__(interventions=swaps)
        self.batch, self.cases, self.watched = batch, cases, watched
        self.attention: dict[Unit, Tensor] = defaultdict(lambda: torch.zeros(()))

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        for unit in (unit for unit in self.watched if unit.role in self.batch.positions):
            for head in (head.head for head in unit.heads if head.layer == layer):
                pattern = self._pattern(unit.role, query[:, head], key[:, head])
                self.attention[unit] = self.attention[unit] + pattern / len(unit.heads)
        return super().attend(layer, query, key, value)

    def _pattern(self, role: Role, query: OfHead, key: OfHead) -> Pattern:
        batch = self.batch
        looking, seen = batch.positions[role][self.cases], batch.keys[self.cases]
        cases = torch.arange(len(seen))[:, None]
        query, key = (one.unflatten(0, (batch.runs, -1)).cpu() for one in (query, key))
        scores = attention_scores(query[:, cases, looking], key[:, cases, seen]).float()
        return (scores + batch.hidden(role)[self.cases]).softmax(-1)


def _swaps(model: GPT, batch: Batch, cases: slice) -> Iterator[Intervention]:
    def second_run(mixed: Heads) -> Heads:
        return mixed.unflatten(0, (batch.runs, -1))[1].repeat(batch.runs, 1, 1, 1)

    runs, count, length = batch.tokens[:, cases].shape
    at = torch.zeros(model.settings.depth, runs, count, model.settings.heads, length).bool()
    for unit in (unit for unit in batch.swaps if unit.role in batch.positions):
        there = (batch.positions[unit.role][cases, :, None] == torch.arange(length)).any(1)
        for layer, head in unit.heads:
            at[layer, :, :, head] |= batch.swaps[unit][:, cases, None] & there
    layers = {head.layer for unit in batch.swaps for head in unit.heads}
    return (Intervention("mixed", n, at[n].flatten(0, 1), second_run) for n in layers)


@torch.no_grad()
def observe(model: GPT, batch: Batch, watched: Sequence[Unit] = ()) -> Observed:
    """A unit of several heads has the mean of their attention."""
    at_once = max(1, _TOKENS_PER_PASS // batch.tokens[:, 0].numel())
    logits, patterns = [], []
    for first in range(0, len(batch), at_once):
        cases = slice(first, first + at_once)
        watcher = _Watcher(batch, cases, watched, _swaps(model, batch, cases))
        hidden = model.hidden(batch.tokens[:, cases].flatten(0, 1).to(model.device), hooks=watcher)
        at_steps = hidden.unflatten(0, (batch.runs, -1))[:, batch.asked[cases].to(model.device)]
        logits.append(model.unembed(at_steps).float().cpu())
        patterns.append(watcher.attention)
    attention = {unit: torch.cat([one[unit] for one in patterns], 1) for unit in patterns[0]}
    return Observed(batch, torch.cat(logits, 1), attention)
