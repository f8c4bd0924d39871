"""The real model on one passage: where its heads look, and what it says when they are steered.

To steer a head is to move the attention that it gives to edges onto edges of our choosing. Its
attention elsewhere stays as it is, and so does how it divides itself among an edge's tokens.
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

_TINY = 1e-12
_MOST_TOKENS = 4096
"""In one rerun."""


class Steer(NamedTuple):
    """Some heads, the token from which they look, and the tokens that they are pointed at."""

    heads: tuple[Head, ...]
    position: int
    edge_tokens: EdgeTokens
    targets: Bool[Tensor, " key"]


def pointed(
    pattern: Float[Tensor, "*row key"],
    kinds: Float[Tensor, "*#row key kind"],
    targets: Bool[Tensor, "*#row key"],
) -> Float[Tensor, "*row key"]:
    """Returns the pattern with all its attention on edges moved onto the targets.

    If a head gave 0.1 to sources and 0.8 to targets, the chosen edge's two tokens get 0.1 and 0.8.
    """
    by_kind = (pattern[..., None] * kinds).sum(-2, keepdim=True)
    chosen = kinds * targets[..., None]
    moved = (chosen * (by_kind + _TINY) / chosen.sum(-2, keepdim=True).clamp(min=1)).sum(-1)
    # Some kind of token may be missing among the targets. The others then take its share.
    moved = moved * by_kind.sum(-1) / moved.sum(-1, keepdim=True).clamp(min=_TINY)
    return pattern * (1 - kinds.sum(-1)) + moved


class Recording:
    """One plain pass over a passage, from which steered passes start."""

    def __init__(self, model: GPT, passage: Passage) -> None:
        self.model, self.passage = model, passage
        hooks = Hooks(keep=("residual", "query", "key", "value"))
        tokens = pad([passage.example.tokens], model.device)
        hidden = model.hidden(tokens, hooks=hooks)
        self.first_step = passage.steps[0].position
        self.is_thought: Bool[Tensor, "1 pos"] = model.takes_a_thought(tokens)
        thoughts = self.is_thought[0].nonzero()[:, 0].tolist()
        self.first_feeding = thoughts[0] - 1 if thoughts else self.first_step
        """The position whose state becomes the first thought, if there is any."""
        self.logits: Float[Tensor, "step vocab"] = model.unembed(hidden[0, self.first_step :])
        self._tops: list[int] = self.logits.argmax(1).tolist()
        self.residuals = hooks.seen["residual"]
        self.queries, self.keys, self.values = (
            torch.cat(hooks.seen[point]) for point in ("query", "key", "value")
        )
        self._attention: dict[int, Float[Tensor, "layer head key"]] = {}

    def top(self, position: int) -> int:
        """Returns the token that the model says after this position."""
        return self._tops[position - self.first_step]

    def attention(self, position: int) -> Float[Tensor, "layer head key"]:
        """Returns where every head looks from this position."""
        if position not in self._attention:
            scores = attention_scores(self.queries[:, :, position, None], self.keys)[:, :, 0]
            scores[..., position + 1 :] = -torch.inf
            self._attention[position] = scores.float().softmax(-1).cpu()
        return self._attention[position]

    def steered(self, position: int, steers: Sequence[Steer]) -> list["Steered"]:
        """Runs the step after `position` once for each steer. The rest of the model runs free."""
        by_start = defaultdict[int, list[int]](list)
        for number, steer in enumerate(steers):
            # Each later thought takes a pass, so all the steers before the answer share theirs.
            is_shared = self.first_feeding <= steer.position < self.first_step
            by_start[self.first_feeding if is_shared else steer.position].append(number)
        results: dict[int, Steered] = {}
        for start, numbers in by_start.items():
            at_once = max(1, _MOST_TOKENS // (position + 1 - start))
            for first in range(0, len(numbers), at_once):
                some = numbers[first : first + at_once]
                rerun = _Rerun(self, start, position, [steers[number] for number in some])
                results.update(zip(some, rerun.results(), strict=True))
        return [results[number] for number in range(len(steers))]


class Steered(NamedTuple):
    """What the model did in one steered pass."""

    top: int
    rerun: "_Rerun"
    row: int

    @property
    def logits(self) -> Float[Tensor, " vocab"]:
        return self.rerun.logits[self.row]

    def attention(self, position: int) -> Float[Tensor, "layer head key"]:
        """Returns where every head looked from this position."""
        attention = self.rerun.recording.attention(position).clone()
        if position >= self.rerun.start:
            for layer, pattern in self.rerun.patterns.items():
                looked = pattern[self.row, :, position - self.rerun.start]
                attention[layer, :, : looked.shape[1]] = looked
        return attention


class _Rerun(Hooks):
    """Runs the tokens from `start` to `last` again, once for each steer.

    The earlier tokens cannot change, so all rows share their recorded keys and values.
    """

    needs_every_position = True

    def __init__(self, recording: Recording, start: int, last: int, steers: list[Steer]) -> None:
        super().__init__()
        self.recording, self.start, self.last = recording, start, last
        model, device = recording.model, recording.model.device
        is_steered = torch.zeros(model.settings.depth, len(steers), model.settings.heads).bool()
        marked = [(layer, row, head) for row, one in enumerate(steers) for layer, head in one.heads]
        is_steered[tuple(zip(*marked, strict=True))] = True
        self.steered_layers = {layer for layer, _, _ in marked}
        self.is_steered = is_steered.to(device)
        self.rows = torch.arange(len(steers), device=device)
        looks_from = torch.tensor([steer.position for steer in steers])
        self.looks_from = (looks_from - start).to(device)
        """For each row, the place among the live tokens from which its heads look."""
        is_seen = torch.arange(last + 1) <= looks_from[:, None]
        kinds = torch.stack([steer.edge_tokens.kinds[: last + 1] for steer in steers])
        targets = torch.stack([steer.targets[: last + 1] for steer in steers])
        self.kinds = (kinds * is_seen[..., None])[:, None].to(device)
        self.targets = targets[:, None].to(device)
        self.patterns: dict[int, Float[Tensor, "row head live key"]] = {}

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        past_keys = self.recording.keys[layer, :, : self.start]
        past_values = self.recording.values[layer, :, : self.start]
        on_past = torch.einsum("rhld,hkd->rhlk", query, past_keys) / query.shape[-1] ** 0.5
        pattern = causal_pattern(torch.cat([on_past, attention_scores(query, key)], -1))
        if layer in self.steered_layers:
            free = pattern[self.rows, :, self.looks_from]
            moved = pointed(free, self.kinds, self.targets)
            is_steered = self.is_steered[layer, ..., None]
            pattern[self.rows, :, self.looks_from] = torch.where(is_steered, moved, free)
        self.patterns[layer] = pattern
        from_past = torch.einsum("rhlk,hkd->rhld", pattern[..., : self.start], past_values)
        return from_past + pattern[..., self.start :] @ value

    def results(self) -> list[Steered]:
        model, live = self.recording.model, slice(self.start, self.last + 1)
        is_thought = self.recording.is_thought[:, live]
        # A later thought starts from the bottom, however high the steered heads are.
        lowest = 0 if is_thought[0, 1:].any() else min(self.steered_layers)
        rows = self.recording.residuals[lowest][:, live].expand(len(self.rows), -1, -1)
        positions = torch.arange(self.start, self.last + 1, device=model.device)[None]
        rows = model.think(rows, is_thought, positions, self)
        hidden = model.hidden_from(lowest, rows, positions, self)
        self.logits: Float[Tensor, "row vocab"] = model.unembed(hidden[:, -1])
        tops = self.logits.argmax(1).tolist()
        return [Steered(top, self, row) for row, top in enumerate(tops)]
