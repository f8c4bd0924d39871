"""MLP inputs and outputs for the transcoders to learn from, held in a buffer of fixed size."""

from collections.abc import Iterable

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.models.gpt import GPT, Hooks
from graphmech.models.transcoder import MLP_POINTS, mlp_activations
from graphmech.training.packing import Batch

Activations = Float[Tensor, "2 layer token d_model"]
"""Inputs, then outputs."""


def empty_buffer(model: GPT, tokens: int) -> Activations:
    shape = (2, model.settings.layers, tokens, model.settings.d_model)
    return torch.empty(shape, device=model.device)


@torch.no_grad()
def fill(buffer: Activations, model: GPT, batches: Iterable[Batch]) -> Activations:
    """Leaves out padding and position 0."""
    filled, size = 0, buffer.shape[2]
    for batch in batches:
        on_device = Batch(*(tensor.to(model.device) for tensor in batch))
        hooks = Hooks(on_device.mask(), keep=MLP_POINTS)
        with torch.autocast(model.device.type, enabled=False):
            model.hidden(on_device.tokens, on_device.positions, hooks)
        for side, found in zip(
            buffer, mlp_activations(hooks, on_device.positions > 0), strict=True
        ):
            side[:, filled : filled + found.shape[1]] = found[:, : size - filled]
        filled += found.shape[1]
        if filled >= size:
            break
    return buffer
