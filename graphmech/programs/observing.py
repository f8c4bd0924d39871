"""What the model does: what it says, where its heads look, and what swaps change."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.models.gpt import GPT, Heads, Hooks, attention_scores
from graphmech.programs.batch import Batch
from graphmech.programs.language import Unit

_TOKENS_PER_PASS = 2048
LEAST_GAP = 1.0
"""An effect is a share of the gap in logits, so a smaller gap counts as this one."""


@dataclass(frozen=True)
class Observed:
    """The model on one batch."""

    batch: Batch
    logits: Float[Tensor, "run step vocab"]
    attention: dict[Unit, Float[Tensor, "run case column key"]]


class _Watcher(Hooks):
    """Makes a batch's swaps in some of its cases, and keeps the attention of some units."""

    def __init__(self, batch: Batch, cases: slice, watched: Sequence[Unit]) -> None:
        super().__init__()
        self.batch, self.cases, self.watched = batch, cases, watched
        self.attention: dict[Unit, Tensor] = defaultdict(lambda: torch.zeros(()))

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        batch, mixed = self.batch, super().attend(layer, query, key, value)
        for unit, head in self._in_layer(self.watched, layer):
            pattern = self._pattern(unit.role, query[:, head], key[:, head])
            self.attention[unit] = self.attention[unit] + pattern / len(unit.heads)
        by_run = mixed.unflatten(0, (batch.runs, -1))
        for unit, head in self._in_layer(batch.swaps, layer):
            at = batch.positions[unit.role][self.cases]
            there = (at[..., None] == torch.arange(mixed.shape[2])).any(1)
            taken = (batch.swaps[unit][:, self.cases, None] & there)[..., None].to(mixed.device)
            by_run[:, :, head] = torch.where(taken, by_run[1, :, head], by_run[:, :, head])
        return mixed

    def _in_layer(self, units: Iterable[Unit], layer: int) -> list[tuple[Unit, int]]:
        present = (unit for unit in units if unit.role in self.batch.positions)
        return [(unit, one.head) for unit in present for one in unit.heads if one.layer == layer]

    def _pattern(
        self,
        role: str,
        query: Float[Tensor, "row pos d_head"],
        key: Float[Tensor, "row pos d_head"],
    ) -> Float[Tensor, "run case column key"]:
        batch = self.batch
        looking, seen = batch.positions[role][self.cases], batch.keys[self.cases]
        cases = torch.arange(len(seen))[:, None]
        query, key = (one.unflatten(0, (batch.runs, -1)).cpu() for one in (query, key))
        scores = attention_scores(query[:, cases, looking], key[:, cases, seen]).float()
        return (scores + batch.hidden(role)[self.cases]).softmax(-1)


@torch.no_grad()
def observe(model: GPT, batch: Batch, watched: Sequence[Unit] = ()) -> Observed:
    """A unit of several heads has the mean of their attention."""
    at_once = max(1, _TOKENS_PER_PASS // batch.tokens[:, 0].numel())
    logits, patterns = [], []
    for first in range(0, len(batch), at_once):
        cases = slice(first, first + at_once)
        watcher = _Watcher(batch, cases, watched)
        hidden = model.hidden(batch.tokens[:, cases].flatten(0, 1).to(model.device), hooks=watcher)
        at_steps = hidden.unflatten(0, (batch.runs, -1))[:, batch.asked[cases].to(model.device)]
        logits.append(model.unembed(at_steps).float().cpu())
        patterns.append(watcher.attention)
    attention = {unit: torch.cat([one[unit] for one in patterns], 1) for unit in patterns[0]}
    return Observed(batch, torch.cat(logits, 1), attention)
