"""Recorded forward passes, and reruns that compute only what a patch can change.

A `Pass` caches the model's activations on one prompt. A `Contrast` holds the passes of two prompts, and
measures a patched run against them. Its metric is the logit difference between the two prompts'
predicted tokens, which we call the *margin*:

    effect = (first margin - patched margin) / (first margin - second margin)

A hand-off map needs a patched run for every depth and position, so those runs must be cheap. A `Rerun`
saves work in three ways:

- A patch changes nothing before its position. So only the later positions are computed, which we call
  *live*. They attend to the recorded keys and values of the others.
- A patch changes nothing below its layer. So each row of the batch joins the pass at the depth of its
  own patch, starting from the recorded residual stream.
- Only the last position's logits are wanted. So the last layer has a single query.

In a model with latent thoughts, the last layer at one position feeds the first layer at the next. Every
row then starts at the embeddings, and the thoughts among the live positions are worked out again.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.models import GPT, Heads, Hooks, Stream, pad
from graphmech.models.intervention import Intervention, Point
from graphmech.models.precision import full_float32
from graphmech.tasks import Tokens

# A tensor's `unit` axis holds a layer's heads, and then its MLP.
HEAD_UNITS = slice(None, -1)
MLP_UNIT = -1

_TOKENS_PER_RERUN = 2048
_MAX_ROWS_PER_RERUN = 128


@dataclass(frozen=True)
class Pass:
    """The activations of the unpatched model on one prompt."""

    residuals: Float[Tensor, "depth pos d_model"]
    """The residual stream before each layer, and after the last."""
    keys: Float[Tensor, "layer head pos d_head"]
    values: Float[Tensor, "layer head pos d_head"]
    mixed: Float[Tensor, "layer head pos d_head"]
    """Each head's output, before the layer's output weights."""
    mlp_inputs: Float[Tensor, "layer pos d_model"]
    mlp_outputs: Float[Tensor, "layer pos d_model"]
    logits: Float[Tensor, " vocab"]
    """The logits at the last position."""
    is_thought: Bool[Tensor, " pos"]
    """Marks the positions whose input is the last hidden state of the position before."""

    def starting_streams(self, depths: Int[Tensor, " row"], start: int) -> dict[int, Stream]:
        """Returns the input of `Rerun.logits` for rows that join at these depths, which must ascend.

        The depths `[0, 2, 2]` give one copy of the stream at depth 0, and two of the stream at depth 2.
        Each holds the positions from `start` on.
        """
        streams = {}
        for depth, row_count in enumerate(depths.bincount().tolist()):
            if row_count:
                streams[depth] = self.residuals[depth, start:].expand(row_count, -1, -1)
        return streams


@torch.no_grad()
@full_float32()
def record_passes(model: GPT, prompts: Sequence[Tokens]) -> list[Pass]:
    """Runs prompts of one length as a batch, and returns the activations of each."""
    hooks = Hooks(keep=("residual", "key", "value", "mixed", "mlp_in", "mlp_out"))
    tokens = pad(prompts, model.device)
    logits = model.unembed(model.hidden(tokens, hooks=hooks)[:, -1])
    is_thought = model.is_thought_placeholder(tokens)
    cache = {point: torch.stack(by_layer, 1) for point, by_layer in hooks.seen.items()}
    return [
        Pass(
            residuals=cache["residual"][row],
            keys=cache["key"][row],
            values=cache["value"][row],
            mixed=cache["mixed"][row],
            mlp_inputs=cache["mlp_in"][row],
            mlp_outputs=cache["mlp_out"][row],
            logits=logits[row],
            is_thought=is_thought[row],
        )
        for row in range(len(prompts))
    ]


class Rerun(Hooks):
    """Hooks that run the model on the `live` positions alone, and take the others from `base`.

    `live` ascends, and ends with the prompt's last position. Each row of the batch is one patched run.
    """

    def __init__(
        self,
        model: GPT,
        base: Pass,
        live: Int[Tensor, " live"],
        keep: Iterable[Point] = (),
        interventions: Iterable[Intervention] = (),
    ) -> None:
        all_positions = torch.arange(base.keys.shape[2], device=live.device)
        is_visible = all_positions <= live[:, None]
        attention_mask = torch.where(is_visible, 0.0, -torch.inf).to(base.keys.dtype)
        super().__init__(attention_mask, keep=keep, interventions=interventions)
        self.model = model
        self.base = base
        self.live = live
        self.last_only_layer = model.settings.depth - 1
        self._rows_joining_at: dict[int, Stream] = {}

    def logits(self, streams_by_depth: Mapping[int, Stream]) -> Float[Tensor, "row vocab"]:
        """Runs a batch whose rows join at different depths, and returns each row's last logits.

        `streams_by_depth` gives the residual streams of the rows that join at each depth, from the
        lowest depth up, and the result keeps that order. A row that joins at depth 0 may have any
        embeddings. One that joins later must bring the stream that `base` has there.
        """
        if self.model.settings.feeds_back:
            streams_by_depth = {0: self.with_thoughts(self._embeddings_of(streams_by_depth))}
        lowest_depth = min(streams_by_depth)
        # The pass starts with the lowest rows alone. The model calls the hook `visit` at each depth, and
        # that appends the rows which wait here.
        self._rows_joining_at = dict(streams_by_depth)
        stream = self._rows_joining_at.pop(lowest_depth)
        hidden = self.model.hidden_from(lowest_depth, stream, self.live[None], self)
        return self.model.unembed(hidden[:, -1])

    def _embeddings_of(self, streams_by_depth: Mapping[int, Stream]) -> Stream:
        """Returns the embeddings of all rows. Those that would have joined later have `base`'s."""
        base_embeddings = self.base.residuals[0, self.live]
        embeddings = [
            streams if depth == 0 else base_embeddings.expand_as(streams)
            for depth, streams in streams_by_depth.items()
        ]
        return torch.cat(embeddings)

    def with_thoughts(self, embeddings: Stream) -> Stream:
        """Returns the live positions' inputs, with the thoughts among them worked out again."""
        is_thought = self.base.is_thought[None, self.live]
        return self.model.think(embeddings, is_thought, self.live[None], self)

    def visit(self, point: Point, layer: int, value: Tensor) -> Tensor:
        """Appends to the batch the rows that join at this depth, and then applies the patches."""
        if point == "residual" and layer in self._rows_joining_at:
            value = torch.cat([value, self._rows_joining_at[layer]])
        return super().visit(point, layer, value)

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        """Attends over the whole prompt: new keys and values where live, and recorded ones elsewhere."""
        assert self.mask is not None
        all_keys = self._fill_in(self.base.keys[layer], key)
        all_values = self._fill_in(self.base.values[layer], value)
        query_count = query.shape[2]
        return F.scaled_dot_product_attention(query, all_keys, all_values, self.mask[-query_count:])

    def _fill_in(self, recorded: Float[Tensor, "head pos d_head"], live_vectors: Heads) -> Heads:
        """Returns a copy of `recorded` for each row, with the row's own vectors at the live positions."""
        return recorded.expand(len(live_vectors), -1, -1, -1).index_copy(2, self.live, live_vectors)


def rows_per_rerun(live_count: int) -> int:
    """Returns the batch size at which a rerun of so many positions stays in the processor's cache."""
    return max(1, min(_MAX_ROWS_PER_RERUN, _TOKENS_PER_RERUN // live_count))


@dataclass(frozen=True)
class Contrast:
    """The model's passes over two prompts of one length: the clean run, and the corrupted run.

    The caller must see to it that `predicted` holds two different tokens. Otherwise the gap is 0, and
    no effect is defined.
    """

    model: GPT
    first: Pass
    second: Pass
    differs: Bool[Tensor, " pos"]
    """Marks the positions at which the two prompts have different tokens."""

    @classmethod
    def of(cls, model: GPT, first: Tokens, second: Tokens) -> "Contrast":
        return cls.against_each(model, first, [second])[0]

    @classmethod
    def against_each(cls, model: GPT, first: Tokens, seconds: Sequence[Tokens]) -> list["Contrast"]:
        """Returns the contrast of one prompt with each of several others, from a single batch."""
        first_pass, *second_passes = record_passes(model, [first, *seconds])
        differences = torch.tensor(first) != torch.tensor(seconds)
        return [
            cls(model, first_pass, second_pass, differs)
            for second_pass, differs in zip(second_passes, differences, strict=True)
        ]

    @cached_property
    def predicted(self) -> tuple[int, int]:
        """The model's top token after the first prompt, and after the second."""
        return int(self.first.logits.argmax()), int(self.second.logits.argmax())

    def margin(self, logits: Float[Tensor, "... vocab"]) -> Float[Tensor, "..."]:
        """Returns the logit of the first prompt's predicted token, less that of the second's."""
        first_token, second_token = self.predicted
        return logits[..., first_token] - logits[..., second_token]

    @cached_property
    def gap(self) -> float:
        """The margin on the first prompt, less the margin on the second."""
        return float(self.margin(self.first.logits) - self.margin(self.second.logits))

    def effect(self, patched: Float[Tensor, "row vocab"]) -> Float[Tensor, " row"]:
        """Returns 0 for logits with the first prompt's margin, and 1 for logits with the second's."""
        return ((self.margin(self.first.logits) - self.margin(patched)) / self.gap).cpu()

    @property
    def length(self) -> int:
        return len(self.differs)

    @cached_property
    def start(self) -> int:
        """The first position that differs. Before it, the two passes are the same."""
        return int(self.differs.nonzero()[0])

    def live_from(self, position: int) -> Int[Tensor, " live"]:
        """Returns the positions that a patch at `position` can change: itself, and all later ones."""
        return torch.arange(position, self.length, device=self.model.device)

    @cached_property
    def is_thought(self) -> Bool[Tensor, " pos"]:
        """Marks the latent thoughts. Like the other masks here, it is on the CPU."""
        return self.first.is_thought.cpu()

    @cached_property
    def inputs_differ(self) -> Bool[Tensor, " pos"]:
        """Marks where the first layer's input differs: at the edited tokens, and at later thoughts."""
        is_after_start = torch.arange(self.length) > self.start
        return self.differs | (self.is_thought & is_after_start)

    @cached_property
    def is_read_after_last_layer(self) -> Bool[Tensor, " pos"]:
        """Marks where the last layer's output matters: at the last position, and before each thought."""
        is_read = self.is_thought.roll(-1)
        is_read[-1] = True
        return is_read

    @cached_property
    @torch.no_grad()
    @full_float32()
    def changes(self) -> Float[Tensor, "layer unit pos d_model"]:
        """What each unit adds to the residual stream on the first prompt, less on the second."""
        first, second = self.first, self.second
        head_changes = [
            self.model.block(layer).head_outputs(mixed_change)
            for layer, mixed_change in enumerate(first.mixed - second.mixed)
        ]
        mlp_changes = first.mlp_outputs - second.mlp_outputs
        changes = torch.cat([torch.stack(head_changes), mlp_changes[:, None]], 1)
        # Under `model.stream_norm`, a layer's outputs are scaled by a gain before they are added.
        return changes * self.model.gains(first.residuals)[:, None]
