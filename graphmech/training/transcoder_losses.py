"""The transcoders' losses. Each is a mean over tokens, so the batch size does not scale it.

`transcoder.objective` chooses between `scaled_losses` and `paper_losses`, and `transcoder.dead_after`
adds `ghost_gradient_loss`.
"""

from typing import NamedTuple

import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.models.transcoder import Features, Streams, Transcoder

Scalar = Float[Tensor, ""]

_MIN_NORM = 1e-12
_EPSILON = 1e-6
_MAX_GHOST_EXPONENT = 10


class Losses(NamedTuple):
    reconstruction: Scalar
    sparsity: Scalar


def scaled_losses(
    transcoder: Transcoder, activations: Features, predicted: Streams, target: Streams
) -> Losses:
    """Returns the mean squared error and the L1 penalty, for targets of unit variance.

    The decoder's norms weight the L1, so shrinking a feature and growing its decoder gains nothing.
    """
    mean_activations = activations.mean(dim=1)
    l1_per_layer = (mean_activations * transcoder.decoder_norms()).sum(dim=1)
    sparsity = l1_per_layer.mean()
    return Losses(F.mse_loss(predicted, target), sparsity)


def paper_losses(activations: Features, predicted: Streams, target: Streams) -> Losses:
    """Returns the losses of Dai et al.: squared error over the target's norm, and L1 over features."""
    reconstruction = _relative_error(predicted, target).mean()
    sparsity = activations.sum(dim=2).mean()
    return Losses(reconstruction, sparsity)


def ghost_gradient_loss(
    transcoder: Transcoder,
    pre_activations: Features,
    is_dead: Bool[Tensor, "layer feature"],
    unexplained: Streams,
    reconstruction_loss: Scalar,
) -> Scalar:
    """Returns an auxiliary loss that revives dead features, which the ReLU gives no gradient.

    The dead features are made to fire through exp, and try to predict `unexplained`: the target less
    the transcoder's prediction. The prediction includes the decoder's bias, so `unexplained` lacks it, and
    the dead features are decoded without a bias.
    """
    unexplained = unexplained.detach()
    ghost_activations = pre_activations.clamp(max=_MAX_GHOST_EXPONENT).exp() * is_dead[:, None]
    ghost_output = transcoder.write(ghost_activations)

    # Only the output's direction is judged: it is rescaled to half the norm of what it predicts.
    ghost_norm = ghost_output.detach().norm(dim=2, keepdim=True)
    unexplained_norm = unexplained.norm(dim=2, keepdim=True)
    ghost_output = ghost_output * unexplained_norm / (2 * ghost_norm + _EPSILON)

    # Each layer's loss is rescaled to the size of the reconstruction loss.
    layer_losses = _relative_error(ghost_output, unexplained).mean(dim=(1, 2))
    rescaled = layer_losses * reconstruction_loss.detach() / (layer_losses.detach() + _EPSILON)
    has_dead_features = is_dead.any(dim=1)
    return (rescaled * has_dead_features).mean()


def _relative_error(predicted: Streams, target: Streams) -> Streams:
    """Returns the squared error in each dimension, divided by the norm of that token's target."""
    return (predicted - target).square() / target.norm(dim=2, keepdim=True).clamp(min=_MIN_NORM)
