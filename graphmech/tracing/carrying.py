"""Read directions on their way down through frozen attention.

A reader starts as one direction at one position. Each layer lets it pass along the stream or through
one head, so it is a sum over such paths, of a direction times a weight for each position. While the
paths are few, that form is far cheaper to carry than a direction at every position.
"""

import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.tracing.frozen import FrozenAttention

_PATHS_PER_DIMENSION = 1.5
"""With more paths than this for each dimension of the stream, a direction at each position costs less."""


class Carried:
    def __init__(
        self, directions: Float[Tensor, "n d_model"], positions: Int[Tensor, " n"], reach: int
    ) -> None:
        """`reach` is the number of positions that the readers can see."""
        places, self._place = positions.unique(return_inverse=True)
        self._directions: Float[Tensor, "n path d_model"] | None = directions[:, None]
        one_hot = F.one_hot(places, reach).to(directions)
        self._by_position: Float[Tensor, "place path pos"] = one_hot[:, None]
        self._whole: Tensor | None = None

    def whole(self) -> Float[Tensor, "n pos d_model"]:
        """Each reader's direction at each position."""
        if self._whole is None:
            assert self._directions is not None
            self._whole = self._by_position.index_select(0, self._place).mT.bmm(self._directions)
        return self._whole

    def pass_through(self, attention: FrozenAttention) -> None:
        if self._directions is not None:
            _, paths, width = self._directions.shape
            if paths * (len(attention.pattern) + 1) <= _PATHS_PER_DIMENSION * width:
                self._directions = attention.back_through_heads(self._directions)
                self._by_position = attention.back_along_patterns(self._by_position)
                self._whole = None
                return
        attention.carry_down(self.whole())
        self._directions = None
