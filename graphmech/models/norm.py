"""The norm before each attention layer, each MLP and the unembedding.

A norm is affine once the number that it divides by is held fixed. Attribution graphs need that form,
which `scale`, `frozen` and `transposed` provide.
"""

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from graphmech.config.settings import ModelSettings

Vectors = Float[Tensor, "... d_model"]


class Norm(nn.LayerNorm):
    """A LayerNorm, an RMS norm or no norm at all, as `model.norm` says.

    All three have a weight and a bias. An RMS norm's bias stays 0, and with no norm the weight also
    stays 1.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings.d_model, settings.norm_eps)
        self.centres = settings.norm == "layer"
        self.rescales = settings.norm != "none"

    def forward(self, input: Vectors) -> Vectors:
        if self.centres:
            return super().forward(input)
        # Unused parameters are added times 0, since DDP wants a gradient for every parameter.
        if self.rescales:
            return F.rms_norm(input, self.normalized_shape, self.weight, self.eps) + 0 * self.bias
        return input + 0 * (self.weight + self.bias)

    def scale(self, stream: Vectors) -> Float[Tensor, "..."]:
        """Returns the number by which the norm divides each vector."""
        if not self.rescales:
            return stream.new_ones(stream.shape[:-1])
        return (self._centred(stream).square().mean(-1) + self.eps).sqrt()

    def frozen(self, stream: Vectors, scale: Float[Tensor, "..."]) -> Vectors:
        """Applies the norm with a given `scale`, in place of the stream's own."""
        return self._centred(stream) / scale[..., None] * self.weight + self.bias

    def transposed(self, directions: Vectors) -> Vectors:
        """Carries directions back from the norm's output to its input, through its linear part.

        That is, `d @ (frozen(x, scale) - bias)` equals `transposed(d) @ x / scale`.
        """
        return self._centred(directions * self.weight.detach())

    def _centred(self, vectors: Vectors) -> Vectors:
        if not self.centres:
            return vectors
        return vectors - vectors.mean(-1, keepdim=True)
