"""Batched greedy decoding with cached keys and values."""

from collections.abc import Callable, Iterator, Sequence

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.console import if_slow
from graphmech.models.gpt import GPT, MLP, Heads, Hooks, Stream
from graphmech.tasks.example import Example
from graphmech.tasks.vocab import END, Tokens

MlpHook = Callable[[int, MLP, Stream, Int[Tensor, "batch pos"]], Stream]
"""Stands in for an MLP, given its layer, the MLP itself, its input and the tokens' positions."""

_TOKENS_PER_BATCH = 4096


def pad(rows: Sequence[Tokens], device: torch.device) -> Int[Tensor, "batch pos"]:
    """Pad on the right, where a causal model cannot see it."""
    width = max(map(len, rows))
    return torch.tensor([row + (END,) * (width - len(row)) for row in rows], device=device)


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
def step_states(model: GPT, examples: Sequence[Example]) -> list[Float[Tensor, "step d_model"]]:
    """What the model unembeds to predict each token of each example's answer."""
    found, read = {}, [one.tokens[:-1] for one in examples]
    for rows in length_batches(read):
        hidden = model.hidden(pad([read[row] for row in rows], model.device))
        for row, stream in zip(rows, hidden, strict=True):
            found[row] = stream[len(examples[row].prompt) - 1 : len(read[row])].clone()
    return [found[row] for row in range(len(examples))]


class _Cache(Hooks):
    def __init__(self, positions: Int[Tensor, "batch pos"], replace_mlp: MlpHook | None) -> None:
        super().__init__()
        self.positions = positions
        self.replace_mlp = replace_mlp
        self.past: dict[int, tuple[Heads, Heads]] = {}

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        if layer in self.past:
            old_key, old_value = self.past[layer]
            key, value = torch.cat([old_key, key], 2), torch.cat([old_value, value], 2)
        self.past[layer] = key, value
        return super().attend(layer, query, key, value)

    def mlp(self, layer: int, mlp: MLP, normed: Stream) -> Stream:
        if self.replace_mlp is None:
            return mlp(normed)
        return self.replace_mlp(layer, mlp, normed, self.positions)

    def keep(self, rows: Bool[Tensor, " batch"]) -> None:
        self.past = {layer: (key[rows], value[rows]) for layer, (key, value) in self.past.items()}


@torch.no_grad()
def greedy_decode(
    model: GPT, prompts: Sequence[Tokens], max_new_tokens: int, replace_mlp: MlpHook | None = None
) -> list[Tokens]:
    """Each prompt's continuation, up to and with `END`, or cut off after `max_new_tokens` tokens."""
    asked, prompts = prompts, list(dict.fromkeys(prompts))  # queries with no edge list repeat
    answers: list[list[int]] = [[] for _ in prompts]
    batches = length_batches([prompt + (END,) * max_new_tokens for prompt in prompts])
    for rows in if_slow(list(batches), "answering"):
        tokens = pad([prompts[row] for row in rows], model.device)
        lengths = torch.tensor([len(prompts[row]) for row in rows], device=model.device)
        columns = torch.arange(tokens.shape[1], device=model.device)
        visible = columns < lengths[:, None]
        cache = _Cache(columns[None], replace_mlp)
        hidden = model.hidden(tokens, cache.positions, cache)[range(len(rows)), lengths - 1]
        for written in range(1, max_new_tokens + 1):
            chosen = model.unembed(hidden).argmax(-1)
            picks = chosen.tolist()
            for row, token in zip(rows, picks, strict=True):
                answers[row].append(token)
            rows = [row for row, token in zip(rows, picks, strict=True) if token != END]
            if not rows or written == max_new_tokens:
                break
            if len(rows) < len(picks):
                going = chosen != END
                chosen, lengths, visible = chosen[going], lengths[going], visible[going]
                cache.keep(going)
            visible = torch.cat([visible, visible.new_ones(len(rows), 1)], 1)
            cache.mask, cache.positions = visible[:, None, None], lengths[:, None]
            hidden = model.hidden(chosen[:, None], cache.positions, cache)[:, 0]
            lengths = lengths + 1
    found = dict(zip(prompts, map(tuple, answers), strict=True))
    return [found[prompt] for prompt in asked]
