"""The norm before each attention layer, each MLP and the unembedding, and its linear form for traces."""

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from graphmech.config.settings import ModelSettings

Vectors = Float[Tensor, "... d_model"]


class Norm(nn.LayerNorm):
    """An RMS norm is one that takes no mean away. Its bias stays 0.

    With `model.norm=none` the stream passes unchanged: the weight stays 1, and the scale is 1.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings.d_model, settings.norm_eps)
        self.centres = settings.norm == "layer"
        self.rescales = settings.norm != "none"

    def forward(self, input: Vectors) -> Vectors:
        if self.centres:
            return super().forward(input)
        if not self.rescales:
            return input + 0 * (self.weight + self.bias)  # DDP wants a gradient for every weight
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps) + 0 * self.bias

    def scale(self, stream: Vectors) -> Float[Tensor, "..."]:
        """What each vector is divided by. With that held still, the norm is affine."""
        if not self.rescales:
            return stream.new_ones(stream.shape[:-1])
        return (self._centred(stream).square().mean(-1) + self.eps).sqrt()

    def frozen(self, stream: Vectors, scale: Float[Tensor, "..."]) -> Vectors:
        return self._centred(stream) / scale[..., None] * self.weight + self.bias

    def transposed(self, directions: Vectors) -> Vectors:
        """Directions that read the stream as the given ones read the output, at a scale of 1."""
        return self._centred(directions * self.weight.detach())

    def _centred(self, vectors: Vectors) -> Vectors:
        return vectors - vectors.mean(-1, keepdim=True) if self.centres else vectors
