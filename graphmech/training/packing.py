"""Packs several examples about one graph into a row, as a tree of shared prefixes.

The examples of a row share their listing, which is the edge list that opens their prompts. They often
share the first tokens of their queries too. A shared token is stored once. Every token attends only
to its own ancestors and keeps the position that it has in its example, so the model computes exactly
what it would for each example alone.

The tree is stored depth first, so a token's descendants follow it without a gap, and one number per
token describes the attention mask. The sequences `L q a x`, `L q b y` and `L r c` become:

    column          0  1  2  3  4  5  6  7
    tokens          L  q  a  x  b  y  r  c
    positions       0  1  2  3  2  3  1  2
    visible_until   8  6  4  4  6  6  8  8

A token's column is where it is stored, and its position is what the model is told. A token whose
output has a target is called a predictor.

`pack_row` makes a `Row` of plain lists, and `collate` makes a `Batch` of tensors from several rows.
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

_GPU_WIDTH_MULTIPLE = 32
_GPU_ROWS_MULTIPLE = 2
_MERGED_ROW_TOKENS = 72
"""Short rows are merged up to about this length. Longer ones lose more on attention than they save."""

Targets = Sequence[Tokens]
"""For each token in turn, all that count as right in its place. An empty tuple means no target."""


def hard_targets(tokens: Tokens) -> list[Tokens]:
    """Returns targets in which only these very tokens are right: `(4, 7)` gives `[(4,), (7,)]`."""
    return [(token,) for token in tokens]


class Supervised(NamedTuple):
    """An example with what the model is trained to say in it."""

    example: Example
    answer_targets: Sequence[Targets]
    """The targets along its answer, once for each output that is trained (see `losses.py`)."""
    thought_targets: Targets = ()
    """For each thought that ends its prompt, the tokens that it is trained to name."""
    weight: float = 1.0
    """The weight of each token of its answer. A policy gradient gives worse answers a negative one."""


@dataclass
class Row:
    """One packed sequence, with its targets. The first three lists have an entry for each token."""

    tokens: list[int]
    positions: list[int]
    visible_until: list[int]
    # These have an entry for each target. A tuple for each would keep the garbage collector busy.
    target_columns: list[int] = field(default_factory=list)
    target_tokens: list[int] = field(default_factory=list)
    target_weights: list[float] = field(default_factory=list)

    def add_targets(self, columns: Iterable[int], tokens: Tokens, weight: float) -> None:
        """Gives the token in each column one target, of this weight."""
        self.target_columns += columns
        self.target_tokens += tokens
        self.target_weights += [weight] * len(tokens)

    def add_soft_targets(self, columns: Iterable[int], targets: Targets, weight: float) -> None:
        """Gives the token in each column any number of targets, which split this weight evenly."""
        for column, right_tokens in zip(columns, targets, strict=True):
            if count := len(right_tokens):
                self.add_targets([column] * count, right_tokens, weight / count)

    def extend(self, other: "Row") -> None:
        """Appends another row. Neither's tokens attend to the other's."""
        offset = len(self.tokens)
        self.tokens += other.tokens
        self.positions += other.positions
        self.visible_until += [column + offset for column in other.visible_until]
        self.target_columns += [column + offset for column in other.target_columns]
        self.target_tokens += other.target_tokens
        self.target_weights += other.target_weights


class Batch(NamedTuple):
    """Packed rows, padded to one width, with all their targets in one flat list.

    Give it no method `to`, or Lightning will no longer move its tensors without blocking.
    """

    tokens: Int[Tensor, "row pos"]
    positions: Int[Tensor, "row pos"]
    """Each token's position in its own example. Padding has 0."""
    visible_until: Int[Tensor, "row pos"]
    """A token is attended to from its own column up to, but not including, this one."""
    predictors: Int[Tensor, " predictor"]
    """The tokens that have a target, as ascending indices into the flattened batch."""
    target_predictors: Int[Tensor, " target"]
    """For each target, the index into `predictors` of the token that has it."""
    target_tokens: Int[Tensor, " target"]
    target_weights: Float[Tensor, " target"]
    """Their absolute values sum to 1."""
    is_real: Bool[Tensor, "row pos"]
    """False on padding."""
    loops: int | None = None
    """How many loops a looped model runs on it. With None, it runs as many as its settings say."""
    repeats: int = 0
    """How many of the thoughts after the first are given the first one's input again."""

    def mask(self) -> Bool[Tensor, "row 1 pos key"]:
        return attention_mask(self.visible_until)

    def in_few_shapes(self) -> "Batch":
        """Returns the batch padded to round sizes, since a GPU's attention plans anew for each shape."""
        rows, width = self.tokens.shape
        new_rows = round_up(rows, _GPU_ROWS_MULTIPLE)
        new_width = round_up(width, _GPU_WIDTH_MULTIPLE)

        def padded(grid: Tensor) -> Tensor:
            return F.pad(grid, (0, new_width - width, 0, new_rows - rows))

        is_real = padded(self.is_real)
        only_to_itself = torch.arange(1, new_width + 1)
        predictor_rows = self.predictors // width
        predictor_columns = self.predictors % width
        return self._replace(
            tokens=padded(self.tokens),
            positions=padded(self.positions),
            visible_until=torch.where(is_real, padded(self.visible_until), only_to_itself),
            predictors=predictor_rows * new_width + predictor_columns,
            is_real=is_real,
        )


def attention_mask(visible_until: Int[Tensor, "row key"]) -> Bool[Tensor, "row 1 pos key"]:
    """Returns True where a token may attend to a key, which is itself or one of its ancestors."""
    key_columns = torch.arange(visible_until.shape[1], device=visible_until.device)
    query_columns = key_columns[:, None]
    is_visible = (key_columns <= query_columns) & (query_columns < visible_until[:, None])
    return is_visible[:, None]  # the same for every head


def round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def pack_row(examples: Sequence[Supervised], prompt_weight: float) -> Row:
    """Packs examples that share a listing into one row. `prompt_weight` is that of a prompt's token."""
    listing = examples[0].example.listing
    listing_length = len(listing)
    row = Row(
        tokens=list(listing),
        positions=list(range(listing_length)),
        visible_until=[0] * listing_length,  # set below, once the row's length is known
    )
    if prompt_weight:
        row.add_targets(range(listing_length - 1), listing[1:], prompt_weight)

    # Sorting brings examples with a common prefix together, which gives the depth-first order.
    in_order = sorted(examples, key=lambda item: item.example.question + item.example.answer)
    branch: list[int] = []
    for supervised in in_order:
        branch = _add_branch(row, supervised.example, previous_branch=branch)
        _add_example_targets(row, supervised, branch, prompt_weight)
    row.visible_until[:listing_length] = [len(row.tokens)] * listing_length
    return row


def _add_branch(row: Row, example: Example, previous_branch: list[int]) -> list[int]:
    """Adds an example's tokens to the tree, and returns its branch: their columns after the listing.

    The tokens that it has in common with the start of the previous branch are not added again.
    """
    tokens = example.question + example.answer[:-1]  # nothing is predicted from the last token
    shared_columns = []
    for column, token in zip(previous_branch, tokens, strict=False):
        if row.tokens[column] != token:
            break
        shared_columns.append(column)

    new_tokens = tokens[len(shared_columns) :]
    first_position = len(example.listing) + len(shared_columns)
    first_column = len(row.tokens)
    end_column = first_column + len(new_tokens)
    row.tokens += new_tokens
    row.positions += range(first_position, first_position + len(new_tokens))
    row.visible_until += [end_column] * len(new_tokens)
    for column in shared_columns:
        row.visible_until[column] = end_column
    return [*shared_columns, *range(first_column, end_column)]


def _add_example_targets(
    row: Row, supervised: Supervised, branch: list[int], prompt_weight: float
) -> None:
    """Adds the targets for what follows an example's listing: its query, its thoughts and its answer."""
    example = supervised.example
    # Each token is predicted at the one before it. So entry i of this list is the column that
    # predicts token i of the question and answer, and the first is the listing's last.
    predicted_at = [len(example.listing) - 1, *branch]
    answer_start = len(example.question)
    thoughts_start = answer_start - len(supervised.thought_targets)

    if prompt_weight:
        query_start = 0 if example.listing else 1  # nothing predicts a prompt's very first token
        query = slice(query_start, thoughts_start)
        row.add_targets(predicted_at[query], example.question[query], prompt_weight)
    thoughts = slice(thoughts_start, answer_start)
    row.add_soft_targets(predicted_at[thoughts], supervised.thought_targets, weight=1.0)
    for targets in supervised.answer_targets:
        row.add_soft_targets(predicted_at[answer_start:], targets, supervised.weight)


def collate(rows: Sequence[Row], loops: int | None = None, repeats: int = 0) -> Batch:
    """Pads rows to one width, and gathers them and their targets into a batch."""
    rows = _merge_short_rows(rows)
    lengths = np.array([len(row.tokens) for row in rows])
    width = int(lengths.max())
    is_real = np.arange(width) < lengths[:, None]

    tokens = np.zeros((len(rows), width), dtype=np.int64)
    positions = np.zeros_like(tokens)
    visible_until = np.zeros_like(tokens)
    visible_until[:] = np.arange(1, width + 1)  # padding is visible only to itself
    for index, row in enumerate(rows):
        length = len(row.tokens)
        tokens[index, :length] = row.tokens
        positions[index, :length] = row.positions
        visible_until[index, :length] = row.visible_until

    flat_target_columns = np.concatenate(
        [index * width + np.array(row.target_columns) for index, row in enumerate(rows)]
    )
    predictors, target_predictors = np.unique(flat_target_columns, return_inverse=True)
    target_tokens = np.concatenate([row.target_tokens for row in rows])
    target_weights = np.concatenate([row.target_weights for row in rows], dtype=np.float32)
    # Advantages sum to 0, so it is the absolute values that are scaled to a sum of 1.
    total_weight = np.abs(target_weights).sum()
    if total_weight > 0:
        target_weights /= total_weight

    return Batch(
        tokens=torch.from_numpy(tokens),
        positions=torch.from_numpy(positions),
        visible_until=torch.from_numpy(visible_until),
        predictors=torch.from_numpy(predictors),
        target_predictors=torch.from_numpy(target_predictors),
        target_tokens=torch.from_numpy(target_tokens),
        target_weights=torch.from_numpy(target_weights),
        is_real=torch.from_numpy(is_real),
        loops=loops,
        repeats=repeats,
    )


def _merge_short_rows(rows: Sequence[Row]) -> list[Row]:
    """Joins short rows end to end into fewer of even length, so that little of a batch is padding."""
    total_tokens = sum(len(row.tokens) for row in rows)
    merged_count = math.ceil(total_tokens / _MERGED_ROW_TOKENS)
    if merged_count >= len(rows):
        return list(rows)
    merged_rows = [Row([], [], []) for _ in range(merged_count)]
    longest_first = sorted(rows, key=lambda row: -len(row.tokens))
    for row in longest_first:
        shortest = min(merged_rows, key=lambda merged: len(merged.tokens))
        shortest.extend(row)
    return merged_rows
