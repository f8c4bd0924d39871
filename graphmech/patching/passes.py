"""One recorded pass, and reruns that compute only what a patch can change.

A patch changes nothing before its position or below its layer, and only the last position's logits
are wanted. So a rerun computes just the *live* positions, over the recorded keys and values of the
others. Each row joins at the depth of its patch, and the last layer has a single query.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.models import GPT, Heads, Hooks, Stream, pad
from graphmech.models.intervention import Point
from graphmech.models.precision import full_float32
from graphmech.tasks import Tokens

_TOKENS_PER_RERUN = 2048
_MAX_ROWS = 128


@dataclass(frozen=True)
class Pass:
    """The plain model's activations on one prompt."""

    residuals: Float[Tensor, "depth pos d_model"]
    keys: Float[Tensor, "layer head pos d_head"]
    values: Float[Tensor, "layer head pos d_head"]
    mixed: Float[Tensor, "layer head pos d_head"]
    """Each head's output, before the layer's output weights."""
    mlp_inputs: Float[Tensor, "layer pos d_model"]
    mlp_outputs: Float[Tensor, "layer pos d_model"]
    logits: Float[Tensor, " vocab"]


@torch.no_grad()
@full_float32()
def record(model: GPT, prompts: Sequence[Tokens]) -> list[Pass]:
    """For prompts of one length."""
    hooks = Hooks(keep=("residual", "key", "value", "mixed", "mlp_in", "mlp_out"))
    logits = model.unembed(model.hidden(pad(prompts, model.device), hooks=hooks)[:, -1])
    columns = [torch.stack(by_layer, 1) for by_layer in hooks.seen.values()]
    return [Pass(*row) for row in zip(*columns, logits, strict=True)]


class Rerun(Hooks):
    """The model on the `live` positions, which end with the last. The others are as in `base`."""

    def __init__(self, model: GPT, base: Pass, live: Int[Tensor, " live"], **hooked: Any) -> None:
        """`hooked` holds the `keep` or the `interventions` of any `Hooks`."""
        visible = torch.arange(base.keys.shape[2], device=live.device) <= live[:, None]
        super().__init__(torch.where(visible, 0.0, -torch.inf).to(base.keys.dtype), **hooked)
        self.model, self.base, self.live = model, base, live
        self.last_only_layer = model.settings.depth - 1

    def visit(self, point: Point, layer: int, value: Tensor) -> Tensor:
        if point == "residual" and layer in self._waiting:
            value = torch.cat([value, self._waiting[layer]])
        return super().visit(point, layer, value)

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        assert self.mask is not None
        key, value = (
            recorded[layer].expand(len(query), -1, -1, -1).index_copy(2, self.live, fresh)
            for recorded, fresh in ((self.base.keys, key), (self.base.values, value))
        )
        return F.scaled_dot_product_attention(query, key, value, self.mask[-query.shape[2] :])

    def logits(self, joining: Sequence[Stream]) -> Float[Tensor, "row vocab"]:
        """`joining[depth]` holds the streams of the rows that start there. Rows keep that order."""
        self._waiting = {depth: rows for depth, rows in enumerate(joining) if len(rows)}
        first = min(self._waiting)
        hidden = self.model.hidden_from(first, self._waiting.pop(first), self.live[None], self)
        return self.model.unembed(hidden[:, -1])


def rows_per_rerun(live: int) -> int:
    """As many as stay in the processor's cache."""
    return max(1, min(_MAX_ROWS, _TOKENS_PER_RERUN // live))


@dataclass(frozen=True)
class Contrast:
    """Two prompts of one length, after which the model predicts different tokens."""

    model: GPT
    first: Pass
    second: Pass
    differs: Bool[Tensor, " pos"]
    """Where the two prompts' tokens do."""

    @classmethod
    def of(cls, model: GPT, first: Tokens, second: Tokens) -> "Contrast":
        return cls.against_each(model, first, [second])[0]

    @classmethod
    def against_each(cls, model: GPT, first: Tokens, seconds: Sequence[Tokens]) -> list["Contrast"]:
        ours, *theirs = record(model, [first, *seconds])
        differences = torch.tensor(first) != torch.tensor(seconds)
        return [cls(model, ours, *other) for other in zip(theirs, differences, strict=True)]

    @property
    def length(self) -> int:
        return len(self.differs)

    @cached_property
    def start(self) -> int:
        """The first position that differs."""
        return int(self.differs.nonzero()[0])

    @cached_property
    def predicted(self) -> tuple[int, int]:
        return int(self.first.logits.argmax()), int(self.second.logits.argmax())

    def margin(self, logits: Float[Tensor, "... vocab"]) -> Float[Tensor, "..."]:
        """The first prompt's token over the second's."""
        return logits[..., self.predicted[0]] - logits[..., self.predicted[1]]

    @cached_property
    def gap(self) -> float:
        return float(self.margin(self.first.logits) - self.margin(self.second.logits))

    @cached_property
    @torch.no_grad()
    @full_float32()
    def changes(self) -> Float[Tensor, "layer unit pos d_model"]:
        """What each head, and then the MLP, adds to the stream on the first prompt less on the second."""
        first, second = self.first, self.second
        moved = (first.mixed - second.mixed).unbind()
        heads = torch.stack([self.model.block(n).head_outputs(one) for n, one in enumerate(moved)])
        mlps = (first.mlp_outputs - second.mlp_outputs)[:, None]
        return torch.cat([heads, mlps], 1) * self.model.gains(first.residuals)[:, None]

    def effect(self, patched: Float[Tensor, "row vocab"]) -> Float[Tensor, " row"]:
        """0 where a patch changed nothing, and 1 where it gave the second prompt's margin."""
        return ((self.margin(self.first.logits) - self.margin(patched)) / self.gap).cpu()

    def live_from(self, position: int) -> Int[Tensor, " live"]:
        return torch.arange(position, self.length, device=self.model.device)
