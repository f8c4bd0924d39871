"""Runs many prompts in batches, and generates their continuations with cached keys and values.

`hidden_states` runs given tokens, and `decode` generates new ones, greedily or with a `Sampling`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.console import with_progress_if_slow
from graphmech.models.gpt import GPT, KeyValueCache
from graphmech.models.precision import full_float32
from graphmech.models.transcoder import Replacement, Transcoder
from graphmech.tasks import Tokens

_TOKENS_PER_BATCH = 4096
_TOKENS_PER_SAMPLED_BATCH = 16384
"""Sampling repeats each prompt, and the repeats share one pass over it, so more of them fit."""


def pad(rows: Sequence[Tokens], device: torch.device) -> Int[Tensor, "batch pos"]:
    """Returns the rows as one tensor, padded on the right, where a causal model cannot see it."""
    width = max(map(len, rows))
    return torch.tensor([row + (0,) * (width - len(row)) for row in rows], device=device)


def length_batches(rows: Sequence[Tokens], budget: int = _TOKENS_PER_BATCH) -> Iterator[list[int]]:
    """Yields the rows' indices in batches of similar length, each of at most `budget` padded tokens."""
    batch: list[int] = []
    shortest_first = sorted(range(len(rows)), key=lambda index: len(rows[index]))
    for index in shortest_first:
        padded_size_with_this_row = (len(batch) + 1) * len(rows[index])
        if batch and padded_size_with_this_row > budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


@torch.no_grad()
@full_float32()
def hidden_states(
    model: GPT, rows: Sequence[Tokens], counts: Sequence[int]
) -> list[Float[Tensor, "count d_model"]]:
    """Returns the states after the final norm, at the last `counts[i]` positions of each `rows[i]`."""
    states = {}
    for batch in with_progress_if_slow(list(length_batches(rows)), "running prompts"):
        hidden = model.hidden(pad([rows[index] for index in batch], model.device))
        for index, padded_states in zip(batch, hidden, strict=True):
            length = len(rows[index])
            # A view would keep the whole batch in memory.
            states[index] = padded_states[length - counts[index] : length].clone()
    return [states[index] for index in range(len(rows))]


class Sampling(NamedTuple):
    """Draws each token from the model's probabilities, which a temperature below 1 sharpens."""

    temperature: float
    generator: torch.Generator

    @classmethod
    def seeded(cls, temperature: float, seed: int) -> "Sampling":
        return cls(temperature, torch.Generator().manual_seed(seed))

    def draw(self, logits: Float[Tensor, "row vocab"]) -> Int[Tensor, " row"]:
        """Draws one token for each row, on the CPU, so that a seed means the same on every device."""
        # With the top logit at 0, even a tiny temperature cannot overflow.
        shifted_logits = (logits - logits.amax(-1, keepdim=True)).double().cpu()
        probabilities = (shifted_logits / self.temperature).softmax(-1)
        tokens = torch.multinomial(probabilities, 1, generator=self.generator)[:, 0]
        return tokens.to(logits.device)


def next_tokens(
    model: GPT, logits: Float[Tensor, "row vocab"], sampling: Sampling | None
) -> Int[Tensor, " row"]:
    """Returns each row's likeliest token or, with `sampling`, a random one.

    The placeholder token of latent thoughts is never sampled. Decoding would feed it back as a plain
    token, while a later pass over the whole answer would take it for a thought and give other logits.
    """
    if sampling is None:
        return logits.argmax(-1)
    vocabulary = torch.arange(logits.shape[1], device=logits.device)
    is_placeholder = model.is_thought_placeholder(vocabulary)
    return sampling.draw(logits.masked_fill(is_placeholder, -torch.inf))


@torch.no_grad()
@full_float32()
def decode(
    model: GPT,
    prompts: Sequence[Tokens],
    max_new_tokens: int,
    stop: Tokens,
    transcoder: Transcoder | None = None,
    sampling: Sampling | None = None,
) -> list[Tokens]:
    """Returns each prompt's continuation, which ends with the tokens `stop` or after `max_new_tokens`.

    A `transcoder` replaces every MLP. Without `sampling`, decoding is greedy.
    """
    if sampling is not None:
        return _decode_in_batches(model, prompts, max_new_tokens, stop, transcoder, sampling)
    # Equal prompts have equal greedy answers, so each is decoded once.
    distinct_prompts = list(dict.fromkeys(prompts))
    answers = _decode_in_batches(model, distinct_prompts, max_new_tokens, stop, transcoder, None)
    answer_to = dict(zip(distinct_prompts, answers, strict=True))
    return [answer_to[prompt] for prompt in prompts]


def _decode_in_batches(
    model: GPT,
    prompts: Sequence[Tokens],
    max_new_tokens: int,
    stop: Tokens,
    transcoder: Transcoder | None,
    sampling: Sampling | None,
) -> list[Tokens]:
    budget = _TOKENS_PER_BATCH if sampling is None else _TOKENS_PER_SAMPLED_BATCH
    at_full_length = [prompt + (0,) * max_new_tokens for prompt in prompts]
    answers: list[Tokens] = [()] * len(prompts)
    for indices in with_progress_if_slow(list(length_batches(at_full_length, budget)), "answering"):
        batch = _DecodingBatch(model, [prompts[index] for index in indices], transcoder)
        batch_answers = batch.generate(max_new_tokens, stop, sampling)
        for index, answer in zip(indices, batch_answers, strict=True):
            answers[index] = answer
    return answers


class _DecodingHooks(Replacement, KeyValueCache):
    """Hooks that cache keys and values, and that replace the MLPs if they are given a transcoder."""

    @property
    def changes_nothing(self) -> bool:
        """Whether these hooks compute what the plain model does, so that `GPT.think` may bypass them.

        Caching changes no result. A transcoder does, and so does the mask that is set after the prompts.
        """
        return self.transcoder is None and self.mask is None


class _DecodingBatch:
    """The sequences that are being continued together. Each tensor has one row for each of them."""

    def __init__(
        self, model: GPT, prompts: Sequence[Tokens], transcoder: Transcoder | None
    ) -> None:
        """Runs the prompts. Equal prompts share one pass, and get rows of their own after it."""
        self.model = model
        self.hooks = _DecodingHooks(transcoder)
        distinct_prompts = list(dict.fromkeys(prompts))
        tokens = pad(distinct_prompts, model.device)
        self.lengths = tokens.new_tensor([len(prompt) for prompt in distinct_prompts])
        self.is_visible = torch.arange(tokens.shape[1], device=model.device) < self.lengths[:, None]
        """The attention mask over the cached positions, which hides the prompts' padding."""
        hidden = model.hidden(tokens, hooks=self.hooks)
        self.last_states = hidden[range(len(distinct_prompts)), self.lengths - 1]

        if len(distinct_prompts) < len(prompts):
            row_of = {prompt: row for row, prompt in enumerate(distinct_prompts)}
            self._select_rows([row_of[prompt] for prompt in prompts])

    def generate(
        self, max_new_tokens: int, stop: Tokens, sampling: Sampling | None
    ) -> list[Tokens]:
        """Returns each prompt's answer. A row leaves the batch as soon as its answer ends with `stop`."""
        answers: list[Tokens] = [()] * len(self.lengths)
        prompt_in_row = list(range(len(answers)))  # indices into `answers`
        for new_token_count in range(1, max_new_tokens + 1):
            tokens = next_tokens(self.model, self.model.unembed(self.last_states), sampling)
            unfinished_rows = []
            for row, token in enumerate(tokens.tolist()):
                prompt_index = prompt_in_row[row]
                answers[prompt_index] += (token,)
                if answers[prompt_index][-len(stop) :] != stop:
                    unfinished_rows.append(row)
            if not unfinished_rows or new_token_count == max_new_tokens:
                break

            if len(unfinished_rows) < len(prompt_in_row):
                prompt_in_row = [prompt_in_row[row] for row in unfinished_rows]
                tokens = tokens[unfinished_rows]
                self._select_rows(unfinished_rows)
            self._append(tokens)
        return answers

    def _select_rows(self, rows: list[int]) -> None:
        """Makes the batch consist of these rows, which may repeat."""
        self.lengths = self.lengths[rows]
        self.is_visible = self.is_visible[rows]
        self.last_states = self.last_states[rows]
        self.hooks.past = {
            layer: (key[rows], value[rows]) for layer, (key, value) in self.hooks.past.items()
        }

    def _append(self, tokens: Int[Tensor, " row"]) -> None:
        """Runs the model on one more token for each row."""
        self.is_visible = F.pad(self.is_visible, (0, 1), value=True)
        self.hooks.mask = self.is_visible[:, None, None]
        self.hooks.pass_includes_position_0 = False
        positions = self.lengths[:, None]
        self.last_states = self.model.hidden(tokens[:, None], positions, self.hooks)[:, 0]
        self.lengths = self.lengths + 1
