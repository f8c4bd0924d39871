"""The one way in which a pass is changed: this activation, at these tokens, from this source.

Patches, swaps, ablations and a user's own replacements differ only in the source. This gives head 1
of layer 2, at the last of five tokens, the output that it had on another prompt:

    at = torch.zeros(1, heads, 5, dtype=torch.bool)
    at[0, 1, -1] = True
    model(tokens, hooks=Hooks(interventions=[Intervention("mixed", 2, at, other_mixed)]))
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

InAttention = Literal["query", "key", "value", "pattern", "mixed", "head_out"]
Point = Literal["residual", InAttention, "middle", "mlp_in", "mlp_out", "logits"]
"""In the order of a layer. `residual` is the stream before it, and `middle` the stream before its MLP.

`mixed` is each head's output, before the output weights, and `head_out` after them. The last layer's
result is one more `residual`. `logits` count as layer 0's.
"""
Activation = Float[Tensor, "batch *head pos width"]


class Intervention(NamedTuple):
    point: Point
    layer: int
    at: Bool[Tensor, "batch *head pos"] | None
    """None is everywhere."""
    source: Activation | Callable[[Activation], Activation]
    """The new values, or a function from the old ones."""
    only_reads: bool = False
    """Whether that function leaves the values as they are. It is then called once, on the last pass."""

    def applied(self, value: Activation) -> Activation:
        """A pass that saves work may hold only the first rows, and only the last positions."""
        last = slice(-value.shape[-2], None)
        new = self.source(value) if callable(self.source) else self.source[..., last, :]
        if self.at is None:
            return new
        return torch.where(self.at[: len(value), ..., last, None].to(value.device), new, value)
