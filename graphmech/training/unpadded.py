"""Hooks that run a packed batch on a CPU without spending time on its padding.

The batch is a grid of rows and columns, some of which are padding. `Unpadded` runs the model on a
list of only the real tokens, as if they were one long row. Only attention needs the rows, so each
layer moves its queries, keys and values into the grid, attends, and moves the result back.

In bfloat16 each new shape costs a compilation, so sizes are rounded up. The list is filled up with
spare tokens, which have no target.
"""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Int
from torch import Tensor

from graphmech.models.gpt import GPT, MLP, Block, Heads, Hooks, Stream
from graphmech.models.norm import Norm
from graphmech.training.packing import Batch, attention_mask, round_up

TOKENS_MULTIPLE = 32
_GRID_WIDTH_MULTIPLE = 8
_MAX_WIDTH_FOR_EXPLICIT_ATTENTION = 512
"""Above this, whole attention patterns would take too much memory."""


def compute_dtype(model: GPT) -> torch.dtype:
    """Returns the dtype of matrix products: autocast's under mixed precision, or else the weights'."""
    device_type = model.device.type
    if torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return model.embed.weight.dtype


class CastOnce(Hooks):
    """Under mixed precision, converts each activation once, and not for each product that reads it."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def normalize(self, norm: Norm, stream: Stream) -> Stream:
        return norm(stream).to(self.dtype)

    # torch adds tensors of two dtypes slowly, so these two return the residual stream's dtype.
    def combine(self, layer: int, block: Block, mixed: Heads) -> Stream:
        return super().combine(layer, block, mixed).to(block.out.weight.dtype)

    def mlp(self, layer: int, mlp: MLP, normed: Stream) -> Stream:
        return mlp(normed).to(torch.promote_types(self.dtype, torch.float32))


class Unpadded(CastOnce):
    """Runs the model on the list of a batch's real tokens, and attention on the padded grid.

    What moves between the two is one head's vector for one token. In the list those are ordered by
    (token, head), and in the grid by (row, head, column).

    Both have filler. The grid's is padding, and the list's is spare tokens.
    """

    list_to_grid_index: Int[Tensor, " list_vector"]
    """For each vector of the list, its index in the grid."""
    grid_to_list_index: Int[Tensor, " grid_vector"]
    """For each vector of the grid, its index in the list."""

    def __init__(self, batch: Batch, heads: int, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        row_count, batch_width = batch.tokens.shape
        # The grid gets at least one column of padding, and the list at least one spare token. So
        # spare tokens have somewhere to go in the grid, and padding has somewhere to come from.
        grid_width = round_up(batch_width + 1, _GRID_WIDTH_MULTIPLE)
        real_rows, real_columns = batch.is_real.nonzero().unbind(1)
        self.list_length = round_up(len(real_rows) + 1, TOKENS_MULTIPLE)
        self.spare_count = self.list_length - len(real_rows)
        self.heads = heads
        self.grid_shape = (row_count, heads, grid_width)
        self.real_tokens = real_rows * batch_width + real_columns
        """The list's real tokens, as ascending indices into the flattened batch."""

        # All spare tokens go to the last column of the first row.
        rows = F.pad(real_rows, (0, self.spare_count), value=0)
        columns = F.pad(real_columns, (0, self.spare_count), value=grid_width - 1)
        rows_of_heads = rows[:, None] * heads + torch.arange(heads)
        self.list_to_grid_index = (rows_of_heads * grid_width + columns[:, None]).flatten()

        # Padding comes from the list's last vector, which is a spare one.
        vector_count = len(self.list_to_grid_index)
        self.grid_to_list_index = torch.full([row_count * heads * grid_width], vector_count - 1)
        self.grid_to_list_index[self.list_to_grid_index] = torch.arange(vector_count)

        # The added columns are padding, which is visible only to itself.
        visible_until = torch.arange(1, grid_width + 1).repeat(row_count, 1)
        visible_until[:, :batch_width] = batch.visible_until
        self.additive_mask = torch.where(attention_mask(visible_until), 0.0, -torch.inf).to(dtype)

    def as_list(self, per_token: Int[Tensor, "row pos"]) -> Int[Tensor, "1 token"]:
        """Returns the batch's tokens or positions as the list. Spare tokens copy the very first."""
        indices = F.pad(self.real_tokens, (0, self.spare_count), value=0)
        return per_token.flatten()[indices][None]

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        query = self._list_to_grid(query)
        key = self._list_to_grid(key)
        value = self._list_to_grid(value)
        return self._grid_to_list(_masked_attention(query, key, value, self.additive_mask))

    def _list_to_grid(self, in_list: Heads) -> Heads:
        vectors = in_list.transpose(1, 2).flatten(0, 2)
        moved = _Permute.apply(vectors, self.grid_to_list_index, self.list_to_grid_index)
        return moved.view(*self.grid_shape, -1)

    def _grid_to_list(self, in_grid: Heads) -> Heads:
        vectors = in_grid.flatten(0, 2)
        moved = _Permute.apply(vectors, self.list_to_grid_index, self.grid_to_list_index)
        return moved.view(1, self.list_length, self.heads, -1).transpose(1, 2)


class _Permute(torch.autograd.Function):
    """Computes `vectors[index]`, and its gradient as `gradient[inverse_index]`.

    torch's own backward pass is slower, since it adds up the gradients of a vector that is taken
    several times. Here only padding and spare tokens are taken more than once, and their gradient is 0.
    """

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, index: Tensor, inverse_index: Tensor) -> Tensor:
        ctx.inverse_index = inverse_index
        return vectors.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.contiguous().index_select(0, ctx.inverse_index), None, None


def _masked_attention(query: Heads, key: Heads, value: Heads, additive_mask: Tensor) -> Heads:
    """Attends with a mask added to the scores, by the kernel that is faster for this dtype."""
    # In bfloat16 on a CPU, torch's fused kernel is five times slower than these two products.
    if query.dtype == torch.bfloat16 and key.shape[2] <= _MAX_WIDTH_FOR_EXPLICIT_ATTENTION:
        d_head = query.shape[-1]
        scores = (query * d_head**-0.5) @ key.mT
        return scores.add_(additive_mask).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value, additive_mask)
