"""One recorded pass, and reruns that compute only what a patch can change.

A patch changes nothing before its position or below its layer, and only the last position's logits
are wanted. So a rerun computes just the *live* positions, over the recorded keys and values of the
others. Each row joins at the depth of its patch, and the last layer has a single query.

In a model with latent thoughts, the top of one position feeds the bottom of the next. Every row then
starts at the embeddings, and the thoughts among the live positions are worked out again.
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
    is_thought: Bool[Tensor, " pos"]
    """Where the input is the state of the position before."""


@torch.no_grad()
@full_float32()
def record(model: GPT, prompts: Sequence[Tokens]) -> list[Pass]:
    """For prompts of one length."""
    hooks = Hooks(keep=("residual", "key", "value", "mixed", "mlp_in", "mlp_out"))
    tokens = pad(prompts, model.device)
    logits = model.unembed(model.hidden(tokens, hooks=hooks)[:, -1])
    columns = [torch.stack(by_layer, 1) for by_layer in hooks.seen.values()]
    return [Pass(*row) for row in zip(*columns, logits, model.takes_a_thought(tokens), strict=True)]


class Rerun(Hooks):
    """The model on the `live` positions, which end with the last. The others are as in `base`."""

    def __init__(self, model: GPT, base: Pass, live: Int[Tensor, " live"], **hooked: Any) -> None:
        """`hooked` holds the `keep` or the `interventions` of any `Hooks`."""
        visible = torch.arange(base.keys.shape[2], device=live.device) <= live[:, None]
        super().__init__(torch.where(visible, 0.0, -torch.inf).to(base.keys.dtype), **hooked)
        self.model, self.base, self.live = model, base, live
        self.last_only_layer = model.settings.depth - 1
        self._waiting: dict[int, Stream] = {}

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
        """`joining[depth]` holds the streams of the rows that start there. Rows keep that order.

        Above the embeddings those must be the recorded streams, which only interventions change.
        """
        if self.model.settings.feeds_back:
            recorded = self.base.residuals[0, self.live].expand(sum(map(len, joining[1:])), -1, -1)
            joining = [self.with_thoughts(torch.cat([joining[0], recorded]))]
        self._waiting = {depth: rows for depth, rows in enumerate(joining) if len(rows)}
        first = min(self._waiting)
        hidden = self.model.hidden_from(first, self._waiting.pop(first), self.live[None], self)
        return self.model.unembed(hidden[:, -1])

    def with_thoughts(self, embeddings: Stream) -> Stream:
        """Returns the live positions' inputs, with the thoughts among them worked out again."""
        is_thought = self.base.is_thought[None, self.live]
        return self.model.think(embeddings, is_thought, self.live[None], self)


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
    def is_thought(self) -> Bool[Tensor, " pos"]:
        return self.first.is_thought.cpu()

    @cached_property
    def inputs_differ(self) -> Bool[Tensor, " pos"]:
        """Where the tokens differ, and at each thought after those."""
        return self.differs | (self.is_thought & (torch.arange(self.length) > self.start))

    @cached_property
    def is_read_at_the_top(self) -> Bool[Tensor, " pos"]:
        """Where the last layer's result matters: at the last position, and before each thought."""
        is_read = self.is_thought.roll(-1)
        is_read[-1] = True
        return is_read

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
