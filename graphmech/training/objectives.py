"""The transcoders' losses. Each is a mean over tokens and layers, so batch size does not scale it."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.models.transcoder import Features, Streams, Transcoder


class Losses(NamedTuple):
    error: Float[Tensor, ""]
    sparsity: Float[Tensor, ""]


def scaled_losses(
    transcoder: Transcoder, activations: Features, predicted: Streams, target: Streams
) -> Losses:
    """For targets of unit variance. Decoder norms weight the L1, so shrinking a feature gains nothing."""
    sparsity = (activations.mean(1) * transcoder.decoder_norms()).sum(1).mean()
    return Losses(torch.nn.functional.mse_loss(predicted, target), sparsity)


def paper_losses(activations: Features, predicted: Streams, target: Streams) -> Losses:
    """Dai et al.'s scale: squared error over the target's norm, and L1 summed over features."""
    return Losses(_relative_error(predicted, target).mean(), activations.sum(2).mean())


def _relative_error(predicted: Streams, target: Streams) -> Streams:
    return (predicted - target).square() / target.norm(dim=2, keepdim=True).clamp(min=1e-12)


def revival_loss(
    transcoder: Transcoder,
    pre: Features,
    dead: Bool[Tensor, "layer feature"],
    residual: Streams,
    error: Float[Tensor, ""],
) -> Float[Tensor, ""]:
    """Ghost gradients: dead features, made to fire through exp, try to predict what is left over.

    The residual already has the decoder bias taken out, so the ghosts write without it.
    """
    residual = residual.detach()
    ghosts = transcoder.write(pre.clamp(max=10).exp() * dead[:, None])
    length = ghosts.detach().norm(dim=2, keepdim=True)
    ghosts = ghosts * residual.norm(dim=2, keepdim=True) / (2 * length + 1e-6)
    missed = _relative_error(ghosts, residual).mean((1, 2))
    return (missed * error.detach() / (missed.detach() + 1e-6) * dead.any(1)).mean()
