"""Hooks that run a packed batch on a CPU as one list of tokens, so that only attention sees padding.

Shapes are rounded, since each new one costs a compilation in bfloat16.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphmech.models.gpt import GPT, MLP, Block, Heads, Hooks, Stream
from graphmech.models.norm import Norm
from graphmech.training.compiled import CompiledBlock, CompiledBlocks
from graphmech.training.packing import Batch

_TOKENS_ROUNDED_TO, _WIDTH_ROUNDED_TO = 32, 8
_MAX_EXPLICIT_WIDTH = 512
"""Above this, whole attention patterns would take too much memory."""


class _Rearranged(torch.autograd.Function):
    """Picks rows, each for at most one place that matters, so the gradient need not be summed."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Tensor, back: Tensor) -> Tensor:
        ctx.back = back
        return rows.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.contiguous().index_select(0, ctx.back), None, None


class CastOnce(Hooks):
    """Under mixed precision, converts each activation once, and not for each product that reads it."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def normalize(self, norm: Norm, stream: Stream) -> Stream:
        return norm(stream).to(self.dtype)

    # torch adds tensors of two types slowly, so these two return the stream's.
    def combine(self, layer: int, block: Block, mixed: Heads) -> Stream:
        return super().combine(layer, block, mixed).to(block.out.weight.dtype)

    def mlp(self, layer: int, mlp: MLP, normed: Stream) -> Stream:
        return mlp(normed).to(torch.promote_types(self.dtype, torch.float32))


def attend_with_penalty(query: Heads, key: Heads, value: Heads, penalty: Tensor) -> Heads:
    """Attends with `penalty` added to the scores, by the kernel that is faster here."""
    # In bfloat16 on a CPU, torch's fused kernel is five times slower than these two products.
    if query.is_cpu and query.dtype == torch.bfloat16 and key.shape[2] <= _MAX_EXPLICIT_WIDTH:
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        return scores.add_(penalty).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value, penalty)


class _Unpadded(CastOnce):
    """Knows where each head of each token lies, in the flat list of tokens and in the padded grid."""

    def __init__(self, batch: Batch, heads: int, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        rows, given = batch.tokens.shape
        width = given + 1 + -(given + 1) % _WIDTH_ROUNDED_TO  # the last column is always padding
        is_real = F.pad(batch.is_real, (0, width - given))
        row, column = is_real.nonzero().unbind(1)
        self.real = row * given + column
        # Fillers lie on padding and have no target, so their gradient is zero, as padding's must be.
        fillers = (0, 1 + -(len(row) + 1) % _TOKENS_ROUNDED_TO)
        self.places = F.pad(self.real, fillers)
        row, column = F.pad(row, fillers), F.pad(column, fillers, value=width - 1)
        head = torch.arange(heads)
        self.in_grid = ((row[:, None] * heads + head) * width + column[:, None]).flatten()
        self.in_list = torch.full([rows * heads * width], len(self.in_grid) - 1)
        self.in_list[self.in_grid] = torch.arange(len(self.in_grid))
        self.shape = (rows, heads, width, -1)
        ends = torch.arange(1, width + 1).repeat(rows, 1)
        ends[:, :given] = batch.ends
        mask = batch._replace(tokens=is_real, ends=ends).mask()
        self.penalty = torch.where(mask, 0.0, -torch.inf).to(dtype)

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        query, key, value = map(self._as_grid, (query, key, value))
        mixed = attend_with_penalty(query, key, value, self.penalty)
        flat = _Rearranged.apply(mixed.flatten(0, 2), self.in_grid, self.in_list)
        return flat.view(1, len(self.places), self.shape[1], -1).transpose(1, 2)

    def _as_grid(self, flat: Heads) -> Heads:
        rows = flat.transpose(1, 2).flatten(0, 2)
        return _Rearranged.apply(rows, self.in_list, self.in_grid).view(self.shape)


def scored_pass(
    model: GPT, batch: Batch, compiled: CompiledBlock | None = None
) -> tuple[Tensor, Tensor, Hooks, Tensor]:
    """The tokens, positions and hooks of a pass, and the places in its flattened stream that have a target.

    On a CPU a few fillers follow those.
    """
    if compiled is not None:
        return batch.tokens, batch.positions, CompiledBlocks(batch.mask(), compiled), batch.scored
    if not batch.tokens.is_cpu:
        return batch.tokens, batch.positions, Hooks(batch.mask()), batch.scored
    dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else model.embed.weight.dtype
    hooks = _Unpadded(batch, model.settings.heads, dtype)
    tokens, positions = (one.flatten()[hooks.places][None] for one in batch[:2])
    scored = torch.searchsorted(hooks.real, batch.scored)
    return tokens, positions, hooks, F.pad(scored, (0, -len(scored) % _TOKENS_ROUNDED_TO))
