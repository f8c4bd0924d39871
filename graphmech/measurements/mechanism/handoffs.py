"""One minimal pair's hand-off map, and the two layers that are read from it.

A hand-off map gives the effect of patching the residual stream at each depth and each group of
positions. Depth 0 is the embeddings, and depth n is the stream after layer n. Positions *hold* the
edit once that effect is large, so the map shows the edit being handed from token to token.

- An edge is *merged* in the first layer after which the rest of it holds an edit of its source.
- An edge is *read* in the first layer after which the query, with the answer so far, holds its edit.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.patching.handoff import GROUPS, QUERY, REST_OF_EDGE, pair_effects
from graphmech.patching.pairs import Pair
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import removed
from graphmech.tasks import Task

HOLDING_THRESHOLD = 0.5
"""Positions hold the edit once patching them has this effect."""
MIN_PAIRS = 10
"""A summary of fewer hand-off maps is left undefined."""
SOURCE, TARGET = 0, 1
"""The values of `pair.edit.end`, which says which node of the edge is edited."""


@dataclass(frozen=True)
class Handoff:
    """The hand-off map of one pair that the model follows."""

    pair: Pair
    by_group: Float[Tensor, "depth group"]
    """The effect of patching each of the `GROUPS` of positions."""
    by_token: Float[Tensor, "depth token"]
    """The same for single tokens of the edited edge: its source's, its target's, and its separator."""
    merge_layer: int | None
    """It is None unless the pair edits a source, and the rest of the edge comes to hold that edit."""
    merge_heads: Float[Tensor, " head"] | None
    """The effect of patching each head of the merge layer, on the rest of the edge."""

    @classmethod
    def of(cls, task: Task, pair: Pair, contrast: Contrast) -> "Handoff":
        """Patches a pair, whose two forward passes are in `contrast`, and returns its map."""
        group_positions, effects = pair_effects(task, pair, contrast)
        by_group = effects[:, : len(GROUPS)]
        by_token = effects[:, len(GROUPS) :]
        merge_layer = None
        if pair.edit.end == SOURCE:
            merge_layer = first_holding(by_group[:, REST_OF_EDGE])
        merge_heads = None
        if merge_layer is not None:
            merge_heads = _patch_each_head(contrast, merge_layer, group_positions[REST_OF_EDGE])
        return cls(pair, by_group, by_token, merge_layer, merge_heads)

    @property
    def edits_source(self) -> bool:
        return self.pair.edit.end == SOURCE

    @property
    def merge_depth(self) -> float | None:
        """A continuous form of the merge layer, or None if the edge is not merged."""
        if self.merge_layer is None:
            return None
        return rise_depth(self.by_group[:, REST_OF_EDGE])

    @property
    def read_layer(self) -> int:
        layer = first_holding(self.by_group[:, QUERY])
        assert layer is not None  # after the last layer the query holds everything
        return layer


def first_holding(effects: Float[Tensor, " depth"]) -> int | None:
    """Returns the first layer, counted from 1, after which the edit is held, or None if it never is.

    For the effects `[0, 0.1, 0.7, 0.2]`, that is 2.
    """
    layers = (effects[1:] >= HOLDING_THRESHOLD).nonzero()
    return 1 + int(layers[0]) if len(layers) else None


def rise_depth(effects: Float[Tensor, " depth"]) -> float:
    """Returns the mean layer, weighted by how much the effect rises in each.

    For the effects `[0, 0.5, 1, 1]`, that is 1.5.
    """
    rises = effects.diff().clamp(min=0)
    layers = torch.arange(1, len(effects))
    return float((rises * layers).sum() / rises.sum())


def _patch_each_head(
    contrast: Contrast, layer: int, positions: Bool[Tensor, " pos"]
) -> Float[Tensor, " head"]:
    """Returns the effect of patching each head of a layer, counted from 1, at these positions."""
    layers, heads, length, _ = contrast.first.mixed.shape  # `mixed` is the heads' outputs
    units = heads + 1  # a layer's units are its heads and then its MLP
    site_masks = torch.zeros(heads, layers, units, length, dtype=torch.bool)
    for head in range(heads):
        site_masks[head, layer - 1, head] = positions
    return removed(contrast, site_masks)
