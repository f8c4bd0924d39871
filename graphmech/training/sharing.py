"""One batch's gradient on a CPU from several threads, each of which takes some of its rows.

A small model's operations are too short for torch to share each one out well.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.training.packing import Batch

_WIDTHS = range(64, 257)
"""A narrower model's step is mostly Python, and a wider one's operations are long enough."""
_MOST_PARTS = 3


class SharedGradient:
    def __init__(self, loss: Callable[[Batch], Tensor], weights: Sequence[Tensor]) -> None:
        self.loss, self.weights = loss, weights
        self.parts = min(torch.get_num_threads(), _MOST_PARTS)
        each = torch.get_num_threads() // self.parts
        self.pool = ThreadPoolExecutor(self.parts, "gradient", torch.set_num_threads, (each,))
        self._gradients: list[tuple[Tensor, ...]] = []

    @staticmethod
    def pays(d_model: int) -> bool:
        return d_model in _WIDTHS and torch.get_num_threads() > 1

    def _of_part(self, part: Batch) -> tuple[Float[Tensor, ""], tuple[Tensor, ...]]:
        loss = self.loss(part)
        return loss.detach(), torch.autograd.grad(loss, self.weights)

    def forward(self, batch: Batch) -> Float[Tensor, ""]:
        losses, gradients = zip(*self.pool.map(self._of_part, batch.parts(self.parts)), strict=True)
        self._gradients = list(gradients)
        return torch.stack(losses).sum()

    def backward(self, scale: float) -> None:
        """The parts are added in a fixed order, so the result does not depend on which ends first."""
        for gradients in self._gradients:
            for weight, gradient in zip(self.weights, gradients, strict=True):
                if weight.grad is None:
                    weight.grad = gradient * scale
                else:
                    weight.grad.add_(gradient, alpha=scale)
