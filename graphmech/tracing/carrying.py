"""Carrying read directions down through frozen attention: a backward pass, written by hand for speed.

A *reader*, such as a feature, takes the dot product of the residual stream at its own position with one
direction. Go one attention layer lower, and the reader depends on the stream at every earlier position,
with a direction at each. Those directions are its gradient, and we need them below every layer.

We hold that gradient in one of two forms:

- The *dense* form is a direction for each position.
- The *factored* form is a sum over paths. At each layer, a path either stays in the residual stream or
  goes through one head. A head changes a direction by its OV matrix, and spreads it over positions by its
  attention pattern, and neither affects the other. So a path is one direction, times a weight for each
  position.

The factored form starts with one path, and each layer multiplies their number by 1 + heads. While they
are few it is far cheaper, and after that we switch to the dense form.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.tracing.frozen import Directions, FrozenAttention

_MAX_PATHS_PER_DIMENSION = 1.5
"""With more paths than this for each dimension of the residual stream, the dense form costs less."""


class CarriedDirections:
    """The gradients of some readers with respect to the residual stream, on their way down the layers."""

    def __init__(self, directions: Directions, positions: Int[Tensor, " n"], length: int) -> None:
        """Starts each reader as one path. Only the first `length` positions are tracked."""
        self._is_factored = True
        self._path_directions: Float[Tensor, "n path d_model"] = directions[:, None]
        # Readers at one position form a group, since their paths have the same weights on positions.
        group_positions, self._group_of_reader = positions.unique(return_inverse=True)
        one_hot = F.one_hot(group_positions, length).to(directions)
        self._path_weights: Float[Tensor, "group path pos"] = one_hot[:, None]
        self._dense: Tensor | None = None

    def dense(self) -> Float[Tensor, "n pos d_model"]:
        """Returns each reader's direction at each position."""
        if self._dense is None:
            weights = self._path_weights.index_select(0, self._group_of_reader)
            self._dense = weights.mT.bmm(self._path_directions)  # sums over the paths
        return self._dense

    def carry_below(self, attention: FrozenAttention) -> None:
        """Turns gradients at the stream just after this attention layer into gradients just before it."""
        _, path_count, d_model = self._path_directions.shape
        next_path_count = path_count * (1 + attention.heads)
        if next_path_count > _MAX_PATHS_PER_DIMENSION * d_model:
            self._is_factored = False
        if self._is_factored:
            self._branch_paths(attention)
        else:
            attention.backward_in_place(self.dense())

    def _branch_paths(self, attention: FrozenAttention) -> None:
        """Keeps each path as it is, and adds a copy of it that goes through each head."""
        directions_by_head = attention.back_through_ov(self._path_directions)
        self._path_directions = torch.cat([self._path_directions, *directions_by_head], 1)

        length = self._path_weights.shape[2]
        patterns = attention.pattern[:, :length, :length]
        weights_by_head = [self._path_weights @ pattern for pattern in patterns]
        self._path_weights = torch.cat([self._path_weights, *weights_by_head], 1)
        self._dense = None
