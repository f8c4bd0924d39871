"""Pack several queries about one subgraph into a row, as a tree of shared prefixes.

The examples of a row share their edge list, and often the first tokens of their queries. A shared
token is stored once. Every token sees only its own ancestors and keeps the position that it has in
its example, so the model computes exactly what it would for each example alone.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.tasks import Example, Tokens

_WIDTH_ROUNDED_TO, _ROWS_ROUNDED_TO = 32, 2
_LINE_TOKENS = 72
"""Longer lines waste more on attention than they save on padding."""


Targets = Sequence[Tokens]
"""For each token of an answer, those that count as right in its place."""


class Batch(NamedTuple):
    """Lightning moves each tensor without blocking, but only while this class has no method `to`."""

    tokens: Int[Tensor, "row pos"]
    positions: Int[Tensor, "row pos"]
    """0 at an example's first token and on padding."""
    ends: Int[Tensor, "row pos"]
    """A token is seen by those from itself up to, and without, its end."""
    scored: Int[Tensor, " scored"]
    """The places in the flattened batch that have a target."""
    target_rows: Int[Tensor, " target"]
    """Each target's entry in `scored`."""
    target_tokens: Int[Tensor, " target"]
    target_weights: Float[Tensor, " target"]
    """Their sizes sum to 1."""
    is_real: Bool[Tensor, "row pos"]
    loops: int | None = None
    """How many a looped model runs on it. None is as its settings say."""
    repeats: int = 0
    """How many of the thoughts after the first are given the first one's input again."""

    def in_few_shapes(self) -> "Batch":
        """With more padding, since a GPU's attention plans anew for each shape that it meets."""
        rows, width = self.tokens.shape
        more = (0, -width % _WIDTH_ROUNDED_TO, 0, -rows % _ROWS_ROUNDED_TO)
        tokens, positions, ends, is_real = (F.pad(one, more) for one in (*self[:3], self.is_real))
        ends = ends.where(is_real, torch.arange(1, tokens.shape[1] + 1))
        scored = self.scored // width * tokens.shape[1] + self.scored % width
        padded = self._replace(tokens=tokens, positions=positions, ends=ends)
        return padded._replace(scored=scored, is_real=is_real)

    def mask(self) -> Bool[Tensor, "row 1 pos key"]:
        places = torch.arange(self.tokens.shape[1], device=self.tokens.device)
        viewer = places[:, None]
        return ((places <= viewer) & (viewer < self.ends[:, None]))[:, None]


@dataclass
class Row:
    tokens: list[int]
    positions: list[int]
    ends: list[int]
    # Three parallel lists, since a tuple for each target would keep the garbage collector busy.
    target_places: list[int] = field(default_factory=list)
    target_tokens: list[int] = field(default_factory=list)
    target_weights: list[float] = field(default_factory=list)

    def predict(self, places: Iterable[int], tokens: Tokens, weight: float) -> None:
        self.target_places += places
        self.target_tokens += tokens
        self.target_weights += [weight] * len(tokens)

    def predict_any(self, places: Iterable[int], targets: Targets, weight: float = 1) -> None:
        """Gives each place that weight, which its right tokens share."""
        for place, options in zip(places, targets, strict=True):
            self.predict([place] * len(options), options, weight / max(1, len(options)))

    def append(self, other: "Row") -> None:
        offset = len(self.tokens)
        self.tokens += other.tokens
        self.positions += other.positions
        self.ends += [end + offset for end in other.ends]
        self.target_places += [place + offset for place in other.target_places]
        self.target_tokens += other.target_tokens
        self.target_weights += other.target_weights


class Supervised(NamedTuple):
    """An example with what the model is trained to say in it."""

    example: Example
    outputs: Sequence[Targets]
    """The targets of its answer, once for each output that is trained."""
    thoughts: Targets = ()
    """For each thought that ends its prompt, the tokens that it is trained to name. There may be none."""
    weight: float = 1.0
    """Of each token of its answer. A policy gradient gives worse answers a negative one."""


def pack_row(examples: Sequence[Supervised], prompt_weight: float) -> Row:
    listing = examples[0].example.listing
    shared = len(listing)
    row = Row(list(listing), list(range(shared)), [0] * shared)
    if prompt_weight:
        row.predict(range(shared - 1), listing[1:], prompt_weight)
    branch: list[int] = []  # the places of the previous example's tokens after the listing
    in_order = sorted(examples, key=lambda item: item.example.question + item.example.answer)
    for example, outputs, thoughts, weight in in_order:
        text = example.question + example.answer[:-1]  # nothing is predicted from the last token
        common = 0
        for place, token in zip(branch, text, strict=False):
            if row.tokens[place] != token:
                break
            common += 1
        first, added = len(row.tokens), len(text) - common
        branch[common:] = range(first, first + added)
        row.tokens += text[common:]
        row.positions += range(shared + common, shared + len(text))
        row.ends += [first + added] * added
        for place in branch[:common]:
            row.ends[place] = first + added
        readers = [shared - 1, *branch]
        asked = len(example.question)
        unread = 0 if shared else 1  # nothing stands before a prompt's very first token
        written = asked - len(thoughts)
        if prompt_weight:
            row.predict(readers[unread:written], example.question[unread:written], prompt_weight)
        row.predict_any(readers[written:asked], thoughts)
        for targets in outputs:
            row.predict_any(readers[asked:], targets, weight)
    row.ends[:shared] = [len(row.tokens)] * shared
    return row


def _share_lines(rows: Sequence[Row]) -> list[Row]:
    """Short rows stand end to end, unseen by each other, so that little of a batch is padding."""
    count = math.ceil(sum(len(row.tokens) for row in rows) / _LINE_TOKENS)
    if count >= len(rows):
        return list(rows)
    lines = [Row([], [], []) for _ in range(count)]
    for row in sorted(rows, key=lambda row: -len(row.tokens)):
        min(lines, key=lambda line: len(line.tokens)).append(row)
    return lines


def collate(rows: Sequence[Row], loops: int | None = None, repeats: int = 0) -> Batch:
    rows = _share_lines(rows)
    width = max(len(row.tokens) for row in rows)
    grid = np.empty((3, len(rows), width), dtype=np.int64)
    grid[0], grid[1], grid[2] = 0, 0, np.arange(1, width + 1)  # padding sees only itself
    for number, row in enumerate(rows):
        grid[:, number, : len(row.tokens)] = row.tokens, row.positions, row.ends
    places = np.concatenate([np.array(row.target_places) + n * width for n, row in enumerate(rows)])
    scored, target_rows = np.unique(places, return_inverse=True)
    tokens = np.concatenate([row.target_tokens for row in rows])
    weights = np.concatenate([row.target_weights for row in rows], dtype=np.float32)
    is_real = np.arange(width) < np.array([[len(row.tokens)] for row in rows])
    # Advantages sum to 0, so it is the weights' sizes that are scaled to a sum of 1.
    weights /= np.abs(weights).sum() or 1
    arrays = (*grid, scored, target_rows, tokens, weights, is_real)
    return Batch._make([*map(torch.from_numpy, arrays), loops, repeats])
