"""An intervention replaces one activation of the forward pass, at some tokens, with values from a source.

Activation patching, ablations and a user's own replacements differ only in the source. This gives head 1
of layer 2, both counted from 0, at the last of five tokens, the output that it had on another prompt:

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
"""The hook points, in the order in which a layer reaches them. TransformerLens's names are in brackets.

- `residual` is the residual stream before the layer (`resid_pre`). One more follows the last layer.
- `query`, `key`, `value` and `pattern` are those of each head.
- `mixed` is each head's weighted sum of values (`z`).
- `head_out` is the same after the output weights (`result`).
- `middle` is the residual stream between attention and the MLP (`resid_mid`).
- `mlp_in` is the MLP's input, after its norm, and `mlp_out` is its output.
- `logits` count as layer 0's. The model does not visit them: the caller that unembeds does.
"""
Activation = Float[Tensor, "batch *head pos width"]


class Intervention(NamedTuple):
    point: Point
    layer: int
    at: Bool[Tensor, "batch *head pos"] | None
    """Where the activation is replaced. None is everywhere."""
    source: Activation | Callable[[Activation], Activation]
    """The new values, or a function that computes them from the old ones."""
    only_reads: bool = False
    """Whether that function returns the values unchanged. `GPT.think` then does not call it."""

    def applied(self, value: Activation) -> Activation:
        """Returns the activation with this intervention's values in place.

        To save work, a pass may run only the last positions, to which `at` and `source` are then cut.
        It may also run only the first rows, to which `at` is cut. A tensor `source` must fit the rows.
        """
        last_positions = slice(-value.shape[-2], None)
        source = self.source
        replacement = source(value) if callable(source) else source[..., last_positions, :]
        if self.at is None:
            return replacement
        is_replaced = self.at[: len(value), ..., last_positions, None]
        return torch.where(is_replaced.to(value.device), replacement, value)
