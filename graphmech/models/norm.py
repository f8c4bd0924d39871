"""The norm before each attention layer, each MLP and the unembedding, and its linear form for traces."""

from jaxtyping import Float
from torch import Tensor, nn

Vectors = Float[Tensor, "... d_model"]


class Norm(nn.LayerNorm):
    def scale(self, stream: Vectors) -> Float[Tensor, "..."]:
        """What each vector is divided by. With that held still, the norm is affine."""
        return (self._centred(stream).square().mean(-1) + self.eps).sqrt()

    def frozen(self, stream: Vectors, scale: Float[Tensor, "..."]) -> Vectors:
        return self._centred(stream) / scale[..., None] * self.weight + self.bias

    def transposed(self, directions: Vectors) -> Vectors:
        """Directions that read the stream as the given ones read the output, at a scale of 1."""
        return self._centred(directions * self.weight.detach())

    def _centred(self, vectors: Vectors) -> Vectors:
        return vectors - vectors.mean(-1, keepdim=True)
