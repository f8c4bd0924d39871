"""Running many prompts at once, and decoding with cached keys and values."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.console import if_slow
from graphmech.models.gpt import GPT, KeyValueCache
from graphmech.models.precision import full_float32
from graphmech.models.transcoder import Replacement, Transcoder
from graphmech.tasks import Tokens

_TOKENS_PER_BATCH, _TOKENS_PER_SAMPLED_BATCH = 4096, 16384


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


class _Cache(Replacement, KeyValueCache):
    @property
    def changes_nothing(self) -> bool:
        return self.transcoder is None and self.mask is None

    def keep_rows(self, rows: list[int]) -> None:
        self.past = {layer: (key[rows], value[rows]) for layer, (key, value) in self.past.items()}


class Sampling(NamedTuple):
    """Draws each token from the model's probabilities, which a temperature below 1 sharpens."""

    temperature: float
    generator: torch.Generator

    @classmethod
    def seeded(cls, temperature: float, seed: int) -> "Sampling":
        return cls(temperature, torch.Generator().manual_seed(seed))

    def draw(self, logits: Float[Tensor, "row vocab"]) -> Int[Tensor, " row"]:
        """It draws on the CPU, so that one seed gives the same numbers on every device."""
        below_the_top = (logits - logits.amax(-1, keepdim=True)).double().cpu()
        probabilities = (below_the_top / self.temperature).softmax(-1)
        return torch.multinomial(probabilities, 1, generator=self.generator)[:, 0].to(logits.device)


def next_tokens(
    model: GPT, logits: Float[Tensor, "row vocab"], sampling: Sampling | None
) -> Int[Tensor, " row"]:
    """Chooses each row's token. A thought is never sampled, since it would be read as one later."""
    if sampling is None:
        return logits.argmax(-1)
    every_token = torch.arange(logits.shape[1], device=logits.device)
    return sampling.draw(logits.masked_fill(model.takes_a_thought(every_token), -torch.inf))


@torch.no_grad()
@full_float32()
def decode(
    model: GPT,
    prompts: Sequence[Tokens],
    most: int,
    end: Tokens,
    stand_in: Transcoder | None = None,
    sampling: Sampling | None = None,
) -> list[Tokens]:
    """Returns each prompt's continuation, up to and with `end`, or cut off after `most` tokens.

    Without `sampling` it is greedy, and so equal prompts are answered once.
    """
    asked = list(prompts if sampling else dict.fromkeys(prompts))
    budget = _TOKENS_PER_SAMPLED_BATCH if sampling else _TOKENS_PER_BATCH
    batches = list(length_batches([prompt + (0,) * most for prompt in asked], budget))
    answers: list[Tokens] = [()] * len(asked)
    for rows in if_slow(batches, "answering"):
        written = _decode_batch(model, [asked[row] for row in rows], most, end, stand_in, sampling)
        for row, answer in zip(rows, written, strict=True):
            answers[row] = answer
    if sampling:
        return answers
    answer_to = dict(zip(asked, answers, strict=True))
    return [answer_to[prompt] for prompt in prompts]


def _decode_batch(
    model: GPT,
    prompts: Sequence[Tokens],
    most: int,
    end: Tokens,
    stand_in: Transcoder | None,
    sampling: Sampling | None,
) -> list[Tokens]:
    cache = _Cache(stand_in)
    row_of = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
    tokens = pad(list(row_of), model.device)
    lengths = tokens.new_tensor(list(map(len, row_of)))
    visible = torch.arange(tokens.shape[1], device=model.device) < lengths[:, None]
    hidden = model.hidden(tokens, hooks=cache)[range(len(row_of)), lengths - 1]
    if len(row_of) < len(prompts):  # equal prompts share their pass, and part from here on
        rows = [row_of[prompt] for prompt in prompts]
        hidden, lengths, visible = hidden[rows], lengths[rows], visible[rows]
        cache.keep_rows(rows)

    answers: list[Tokens] = [()] * len(prompts)
    unfinished = list(range(len(prompts)))
    for written in range(1, most + 1):
        chosen = next_tokens(model, model.unembed(hidden), sampling)
        for number, token in zip(unfinished, chosen.tolist(), strict=True):
            answers[number] += (token,)
        rows = [row for row, number in enumerate(unfinished) if answers[number][-len(end) :] != end]
        if not rows or written == most:
            break
        if len(rows) < len(unfinished):
            unfinished = [unfinished[row] for row in rows]
            chosen, lengths, visible = chosen[rows], lengths[rows], visible[rows]
            cache.keep_rows(rows)
        visible = torch.cat([visible, visible.new_ones(len(unfinished), 1)], 1)
        cache.mask, cache.from_position_0 = visible[:, None, None], False
        hidden = model.hidden(chosen[:, None], lengths[:, None], cache)[:, 0]
        lengths = lengths + 1
    return answers
