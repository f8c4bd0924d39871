"""The model on one passage: where its heads attend, and what it says when they are steered.

To *steer* a head is to overwrite its attention pattern: the attention that it gives to edges moves onto
edges of our choosing. Its attention elsewhere stays as it is, and so does how it divides itself among an
edge's tokens.

A `Recording` is the plain forward pass. `Recording.steered` takes `Steer`s, and returns a `SteeredPass`
for each. It computes them in batches, each a `_Rerun` of only the tokens and layers that can change.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.models import GPT, Heads, Hooks, pad
from graphmech.models.gpt import attention_scores, causal_pattern
from graphmech.theories.edge_tokens import EdgeTokens
from graphmech.theories.heads import Head
from graphmech.theories.steps import Passage

_EPSILON = 1e-12
_MAX_TOKENS_PER_RERUN = 4096
"""Over all rows of a batch. This bounds the memory that its attention patterns take."""


class Steer(NamedTuple):
    """An intervention that points some heads at chosen tokens."""

    heads: tuple[Head, ...]
    position: int
    """The position of the token from which the heads look."""
    edge_tokens: EdgeTokens
    """The tokens whose attention is moved."""
    targets: Bool[Tensor, " key"]
    """Those among them that receive it."""


def pointed(
    pattern: Float[Tensor, "*row key"],
    kinds: Float[Tensor, "*#row key kind"],
    is_chosen: Bool[Tensor, "*#row key"],
) -> Float[Tensor, "*row key"]:
    """Returns the pattern with all its attention on edges moved onto the chosen tokens.

    Each kind of token (see `EdgeTokens.kinds`) keeps its total. If a head gave 0.1 to all source nodes
    and 0.8 to all target nodes, the chosen edge's two tokens get 0.1 and 0.8.
    """
    total_by_kind = (pattern[..., None] * kinds).sum(-2, keepdim=True)  # [*row, 1, kind]
    is_chosen_of_kind = kinds * is_chosen[..., None]  # [*row, key, kind]
    chosen_per_kind = is_chosen_of_kind.sum(-2, keepdim=True).clamp(min=1)  # [*row, 1, kind]

    # Each kind's total is shared equally among its chosen tokens. `_EPSILON` leaves them something to
    # scale up below, even if their kinds had no attention at all.
    moved_by_kind = is_chosen_of_kind * (total_by_kind + _EPSILON) / chosen_per_kind
    moved = moved_by_kind.sum(-1)  # [*row, key]

    # A kind with no chosen token has lost its total. Scaling up hands that to the other kinds.
    total_on_edges = total_by_kind.sum(-1)  # [*row, 1]
    moved = moved * total_on_edges / moved.sum(-1, keepdim=True).clamp(min=_EPSILON)
    outside_edges = pattern * (1 - kinds.sum(-1))
    return outside_edges + moved


class Recording:
    """One plain forward pass over a passage, with the activations from which steered passes start."""

    def __init__(self, model: GPT, passage: Passage) -> None:
        self.model = model
        self.passage = passage
        tokens = pad([passage.example.tokens], model.device)
        hooks = Hooks(keep=("residual", "query", "key", "value"))
        hidden = model.hidden(tokens, hooks=hooks)
        self.residuals: list[Float[Tensor, "1 pos width"]] = hooks.seen["residual"]
        self.queries: Float[Tensor, "layer head pos d_head"] = torch.cat(hooks.seen["query"])
        self.keys: Float[Tensor, "layer head pos d_head"] = torch.cat(hooks.seen["key"])
        self.values: Float[Tensor, "layer head pos d_head"] = torch.cat(hooks.seen["value"])

        self.first_step = passage.steps[0].position
        """The position of the first step, which is that of the prompt's last token."""
        self.logits: Float[Tensor, "step vocab"] = model.unembed(hidden[0, self.first_step :])
        self._top_tokens: list[int] = self.logits.argmax(1).tolist()

        self.is_thought: Bool[Tensor, "1 pos"] = model.is_thought_placeholder(tokens)
        thought_positions = self.is_thought[0].nonzero()[:, 0].tolist()
        self._thinking_start = thought_positions[0] - 1 if thought_positions else self.first_step
        """The position whose state becomes the first latent thought, if the model takes any."""
        self._attention_cache: dict[int, Float[Tensor, "layer head key"]] = {}

    def top(self, position: int) -> int:
        """Returns the token that the model says after this position."""
        return self._top_tokens[position - self.first_step]

    def attention(self, position: int) -> Float[Tensor, "layer head key"]:
        """Returns every head's attention from this position."""
        if position not in self._attention_cache:
            scores = attention_scores(self.queries[:, :, position, None], self.keys)[:, :, 0]
            scores[..., position + 1 :] = -torch.inf
            self._attention_cache[position] = scores.float().softmax(-1).cpu()
        return self._attention_cache[position]

    def steered(self, position: int, steers: Sequence[Steer]) -> list["SteeredPass"]:
        """Returns, for each steer alone, the forward pass that predicts the token after `position`.

        A steer's own position may be earlier. All that comes after the steered heads is recomputed.
        """
        indices_by_start = defaultdict[int, list[int]](list)
        for index, steer in enumerate(steers):
            indices_by_start[self._rerun_start(steer)].append(index)

        pass_by_index: dict[int, SteeredPass] = {}
        for start, indices in indices_by_start.items():
            batch_size = max(1, _MAX_TOKENS_PER_RERUN // (position + 1 - start))
            for offset in range(0, len(indices), batch_size):
                batch = indices[offset : offset + batch_size]
                rerun = _Rerun(self, start, position, [steers[index] for index in batch])
                pass_by_index.update(zip(batch, rerun.run(), strict=True))
        return [pass_by_index[index] for index in range(len(steers))]

    def _rerun_start(self, steer: Steer) -> int:
        """Returns the position from which a steer is rerun. Steers with the same start share a batch.

        That is normally the steer's own. But a rerun takes one pass for each later thought, so the steers
        among the thoughts all start at the first, and go through those passes together.
        """
        if self._thinking_start <= steer.position < self.first_step:
            return self._thinking_start
        return steer.position


class SteeredPass(NamedTuple):
    """What the model did under one steer. It is one row of a batched rerun."""

    top: int
    """The token that the model says."""
    rerun: "_Rerun"
    row: int

    @property
    def logits(self) -> Float[Tensor, " vocab"]:
        return self.rerun.logits[self.row]

    def attention(self, position: int) -> Float[Tensor, "layer head key"]:
        """Returns every head's attention from this position. What was not rerun is as recorded."""
        attention = self.rerun.recording.attention(position).clone()
        if position >= self.rerun.start:
            for layer, pattern in self.rerun.patterns.items():
                rerun_attention = pattern[self.row, :, position - self.rerun.start]
                key_count = rerun_attention.shape[1]
                attention[layer, :, :key_count] = rerun_attention
        return attention


class _Rerun(Hooks):
    """Runs the *live* tokens, from `start` to `last`, again in a batch with one row for each steer.

    The earlier tokens cannot change, so all rows share their recorded keys and values.
    """

    needs_every_position = True

    def __init__(self, recording: Recording, start: int, last: int, steers: list[Steer]) -> None:
        super().__init__()
        self.recording = recording
        self.start = start
        self.last = last
        settings = recording.model.settings
        device = recording.model.device
        self.rows = torch.arange(len(steers), device=device)

        steered_heads = [
            (layer, row, head) for row, steer in enumerate(steers) for layer, head in steer.heads
        ]
        layers, rows, heads = zip(*steered_heads, strict=True)
        is_steered = torch.zeros(settings.depth, len(steers), settings.heads).bool()
        is_steered[layers, rows, heads] = True
        self.is_steered: Bool[Tensor, "layer row head"] = is_steered.to(device)
        self.steered_layers = set(layers)

        steered_positions = torch.tensor([steer.position for steer in steers])
        self.steered_queries = (steered_positions - start).to(device)
        """For each row, the index among the live tokens of the one from which its heads look."""
        is_visible: Bool[Tensor, "row key"] = torch.arange(last + 1) <= steered_positions[:, None]
        kinds = torch.stack([steer.edge_tokens.kinds[: last + 1] for steer in steers])
        targets = torch.stack([steer.targets[: last + 1] for steer in steers])
        visible_kinds = kinds * is_visible[..., None]
        self.kinds: Float[Tensor, "row 1 key kind"] = visible_kinds[:, None].to(device)
        self.targets: Bool[Tensor, "row 1 key"] = targets[:, None].to(device)

        self.patterns: dict[int, Float[Tensor, "row head live key"]] = {}
        """The attention of each layer that has been rerun."""

    def run(self) -> list[SteeredPass]:
        model = self.recording.model
        live = slice(self.start, self.last + 1)
        is_thought = self.recording.is_thought[:, live]
        # The layers below the steered heads cannot change, unless a later thought feeds back into them.
        has_later_thought = is_thought[0, 1:].any()
        first_layer = 0 if has_later_thought else min(self.steered_layers)
        residual = self.recording.residuals[first_layer][:, live].expand(len(self.rows), -1, -1)
        positions = torch.arange(self.start, self.last + 1, device=model.device)[None]
        if has_later_thought:
            residual = model.think(residual, is_thought, positions, self)
        hidden = model.hidden_from(first_layer, residual, positions, self)
        self.logits: Float[Tensor, "row vocab"] = model.unembed(hidden[:, -1])
        top_tokens = self.logits.argmax(1).tolist()
        return [SteeredPass(top, self, row) for row, top in enumerate(top_tokens)]

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        # These have no axis for the row. With einsum, they need not be copied for each.
        past_keys = self.recording.keys[layer, :, : self.start]
        past_values = self.recording.values[layer, :, : self.start]
        past_scores = torch.einsum("rhld,hkd->rhlk", query, past_keys) / query.shape[-1] ** 0.5
        live_scores = attention_scores(query, key)
        pattern = causal_pattern(torch.cat([past_scores, live_scores], -1))
        if layer in self.steered_layers:
            unsteered = pattern[self.rows, :, self.steered_queries]
            steered = pointed(unsteered, self.kinds, self.targets)
            is_steered = self.is_steered[layer, ..., None]
            pattern[self.rows, :, self.steered_queries] = torch.where(
                is_steered, steered, unsteered
            )
        self.patterns[layer] = pattern
        from_past = torch.einsum("rhlk,hkd->rhld", pattern[..., : self.start], past_values)
        from_live = pattern[..., self.start :] @ value
        return from_past + from_live
