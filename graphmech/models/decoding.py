"""Running many prompts at once, and greedy decoding with cached keys and values."""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.console import if_slow
from graphmech.models.gpt import GPT, Heads
from graphmech.models.precision import full_float32
from graphmech.models.transcoder import Replacement, Transcoder
from graphmech.tasks import Tokens

_TOKENS_PER_BATCH = 4096


def pad(rows: Sequence[Tokens], device: torch.device) -> Int[Tensor, "batch pos"]:
    """Pad on the right, where a causal model cannot see it."""
    width = max(map(len, rows))
    return torch.tensor([row + (0,) * (width - len(row)) for row in rows], device=device)


def length_batches(rows: Sequence[Tokens], budget: int = _TOKENS_PER_BATCH) -> Iterator[list[int]]:
    """Row numbers in batches of like length, each of at most `budget` padded tokens."""
    batch: list[int] = []
    for row in sorted(range(len(rows)), key=lambda row: len(rows[row])):
        if batch and (len(batch) + 1) * len(rows[row]) > budget:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


@torch.no_grad()
@full_float32()
def hidden_states(
    model: GPT, rows: Sequence[Tokens], counts: Sequence[int]
) -> list[Float[Tensor, "count d_model"]]:
    """What the model unembeds at the last few positions of each row."""
    found = {}
    for batch in if_slow(list(length_batches(rows)), "running prompts"):
        hidden = model.hidden(pad([rows[row] for row in batch], model.device))
        for row, stream in zip(batch, hidden, strict=True):
            found[row] = stream[len(rows[row]) - counts[row] : len(rows[row])].clone()
    return [found[row] for row in range(len(rows))]


class _Cache(Replacement):
    def __init__(self, stand_in: Transcoder | None) -> None:
        super().__init__(stand_in)
        self.past: dict[int, tuple[Heads, Heads]] = {}

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        if self.is_thinking:
            return super().attend(layer, query, key, value)
        if layer in self.past:
            old_key, old_value = self.past[layer]
            key, value = torch.cat([old_key, key], 2), torch.cat([old_value, value], 2)
        self.past[layer] = key, value
        return super().attend(layer, query, key, value)


@torch.no_grad()
@full_float32()
def greedy_decode(
    model: GPT,
    prompts: Sequence[Tokens],
    most: int,
    end: Tokens,
    stand_in: Transcoder | None = None,
) -> list[Tokens]:
    """Each prompt's continuation, up to and with `end`, or cut off after `most` tokens."""
    answers: dict[Tokens, Tokens] = dict.fromkeys(prompts, ())  # queries with no edge list repeat
    distinct = list(answers)
    for rows in if_slow(list(length_batches([one + (0,) * most for one in distinct])), "answering"):
        batch, cache = [distinct[row] for row in rows], _Cache(stand_in)
        tokens = pad(batch, model.device)
        lengths = tokens.new_tensor(list(map(len, batch)))
        visible = torch.arange(tokens.shape[1], device=model.device) < lengths[:, None]
        hidden = model.hidden(tokens, hooks=cache)[range(len(batch)), lengths - 1]
        for written in range(1, most + 1):
            chosen = model.unembed(hidden).argmax(-1)
            for prompt, token in zip(batch, chosen.tolist(), strict=True):
                answers[prompt] += (token,)
            going = [row for row, one in enumerate(batch) if answers[one][-len(end) :] != end]
            if not going or written == most:
                break
            if len(going) < len(batch):
                batch = [batch[row] for row in going]
                chosen, lengths, visible = chosen[going], lengths[going], visible[going]
                cache.past = {n: (k[going], v[going]) for n, (k, v) in cache.past.items()}
            visible = torch.cat([visible, visible.new_ones(len(batch), 1)], 1)
            cache.mask, cache.from_position_0 = visible[:, None, None], False
            # A thought's token that the model writes itself is read as any other token is.
            embedded = model.embeddings(chosen[:, None], lengths[:, None])
            hidden = model.hidden_from(0, embedded, lengths[:, None], cache)[:, 0]
            lengths = lengths + 1
    return [answers[prompt] for prompt in prompts]
