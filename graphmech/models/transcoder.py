"""Sparse stand-ins for the MLPs, all layers at once."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from graphmech.config.settings import ModelSettings, TranscoderSettings
from graphmech.models.gpt import GPT, MLP, Hooks, Stream
from graphmech.models.intervention import Point

Streams = Float[Tensor, "layer token d_model"]
Features = Float[Tensor, "layer token feature"]
LayerFeatures = Float[Tensor, "batch pos feature"]
MLP_POINTS: tuple[Point, ...] = ("mlp_in", "mlp_out")
NEURONS_PER_TRACE = 4000


class Transcoder(nn.Module):
    """A feature reads one MLP's normalised input, and writes to that MLP's output.

    A cross-layer feature also writes to the outputs of all the MLPs above.
    """

    def __init__(
        self,
        layers: int,
        features: int,
        d_model: int,
        cross_layer: bool = False,
        activation: Literal["relu", "topk"] = "relu",
        k: int = 0,
    ) -> None:
        super().__init__()
        self.layers, self.features, self.d_model = layers, features, d_model
        self.cross_layer, self.activation, self.k = cross_layer, activation, k
        self.W_enc = nn.Parameter(torch.zeros(layers, features, d_model))
        self.b_enc = nn.Parameter(torch.zeros(layers, features))
        # [to_layer, from_layer, ...], so that all that writes to one layer is one matrix.
        writers = layers if cross_layer else 1
        self.W_dec = nn.Parameter(torch.zeros(layers, writers, features, d_model))
        self.b_dec = nn.Parameter(torch.zeros(layers, d_model))

    @classmethod
    def from_settings(cls, settings: TranscoderSettings, model: ModelSettings) -> "Transcoder":
        """With all weights zero."""
        shape = (model.depth, settings.features, model.d_model)
        return cls(*shape, settings.kind == "cross_layer", settings.activation, settings.k)

    def feature_cap(self, wanted: int) -> int:
        """The most features that one trace holds by default."""
        return wanted

    def written_by(self, layer: int) -> range:
        """The layers to which a feature of `layer` writes."""
        return range(layer, self.layers if self.cross_layer else layer + 1)

    def writers_of(self, layer: int) -> range:
        return range(0 if self.cross_layer else layer, layer + 1)

    def decoder(self, from_layer: int, to_layer: int) -> Float[Tensor, "feature d_model"]:
        return self.W_dec[to_layer, from_layer if self.cross_layer else 0]

    def decoder_norms(self) -> Float[Tensor, "layer feature"]:
        """The length of each feature's decoder, over all the layers that it writes to."""
        squares = self.W_dec.square().sum(-1)
        if self.cross_layer:
            squares = squares.permute(2, 0, 1).tril().sum(1).T
        return squares.reshape(self.layers, self.features).clamp(min=1e-12).sqrt()

    def activate(self, pre: Float[Tensor, "... feature"]) -> Float[Tensor, "... feature"]:
        if self.activation == "topk":
            values, kept = pre.topk(self.k, sorted=False)
            pre = torch.zeros_like(pre).scatter(-1, kept, values)
        return pre.relu()

    def slopes(self, normed: Streams) -> Features:
        """How fast each activation changes with its own pre-activation."""
        with torch.enable_grad():
            pre = self.pre_activations(normed).detach().requires_grad_()
            return torch.autograd.grad(self.activate(pre).sum(), pre)[0]

    def pre_activations(self, normed: Streams) -> Features:
        return torch.baddbmm(self.b_enc[:, None], normed, self.W_enc.mT)

    def encode(self, normed: Streams) -> Features:
        return self.activate(self.pre_activations(normed))

    def write(self, activations: Features) -> Streams:
        """What the features add to each MLP's output, without the bias."""
        if not self.cross_layer:
            return activations @ self.W_dec.squeeze(1)
        side_by_side = activations.transpose(0, 1).flatten(1)
        outputs = [
            side_by_side[:, : (to + 1) * self.features] @ decoder[: to + 1].flatten(0, 1)
            for to, decoder in enumerate(self.W_dec.unbind())
        ]
        return torch.stack(outputs)

    def decode(self, activations: Features) -> Streams:
        return self.write(activations) + self.b_dec[:, None]

    def pre_activations_at(self, layer: int, normed: Stream) -> LayerFeatures:
        return F.linear(normed, self.W_enc[layer], self.b_enc[layer])

    def encode_at(self, layer: int, normed: Stream) -> LayerFeatures:
        return self.activate(self.pre_activations_at(layer, normed))

    def write_at(self, layer: int, activations: Sequence[LayerFeatures]) -> Stream:
        """`write` for one layer, given the activations of the layers up to it."""
        parts = [activations[low] @ self.decoder(low, layer) for low in self.writers_of(layer)]
        return sum(parts[1:], parts[0])


class Neurons(Transcoder):
    """The MLPs themselves, with each neuron as a feature: exact, and not sparse."""

    def __init__(self, model: GPT) -> None:
        layers, width = model.settings.depth, model.settings.d_model
        super().__init__(layers, max(1, model.settings.d_mlp), width)
        self._activate = model.block(0).mlp.activation
        self.to(model.embed.weight).requires_grad_(False)
        if not model.settings.d_mlp:
            return  # its one feature never fires, so a trace joins tokens straight to outputs
        mlps = [model.block(layer).mlp for layer in range(layers)]
        self.W_enc.copy_(torch.stack([mlp.up.weight for mlp in mlps]).detach())
        self.b_enc.copy_(torch.stack([mlp.up.bias for mlp in mlps]).detach())
        self.W_dec.copy_(torch.stack([mlp.down.weight.T for mlp in mlps])[:, None].detach())
        self.b_dec.copy_(torch.stack([mlp.down.bias for mlp in mlps]).detach())

    def activate(self, pre: Float[Tensor, "... feature"]) -> Float[Tensor, "... feature"]:
        return self._activate(pre)

    def feature_cap(self, wanted: int) -> int:
        """Every neuron is active at every position, so only the strongest can be nodes."""
        return min(wanted, NEURONS_PER_TRACE)


class GatedNeurons(Neurons):
    """A neuron is its gate times a linear input. Like attention, the gate is held still in a trace."""

    def __init__(self, model: GPT) -> None:
        super().__init__(model)
        self._gates = [model.block(layer).mlp.gate for layer in range(self.layers)]

    def _gate_at(self, layer: int, normed: Tensor) -> Tensor:
        gate = self._gates[layer]
        assert gate is not None
        return self._activate(gate(normed))

    def slopes(self, normed: Streams) -> Features:
        return torch.stack([self._gate_at(layer, one) for layer, one in enumerate(normed)])

    def encode(self, normed: Streams) -> Features:
        return self.slopes(normed) * self.pre_activations(normed)

    def encode_at(self, layer: int, normed: Stream) -> LayerFeatures:
        return self._gate_at(layer, normed) * self.pre_activations_at(layer, normed)


def neurons_of(model: GPT) -> Neurons:
    return (GatedNeurons if model.settings.gated and model.settings.d_mlp else Neurons)(model)


class Replacement(Hooks):
    """Runs a transcoder in place of every MLP. Position 0 keeps its real MLP output."""

    def __init__(self, transcoder: Transcoder | None) -> None:
        super().__init__()
        self.transcoder, self.from_position_0 = transcoder, True
        self.activations: list[Tensor] = []

    def mlp(self, layer: int, mlp: MLP, normed: Stream) -> Stream:
        if (transcoder := self.transcoder) is None:
            return mlp(normed)
        self.activations[layer:] = [transcoder.encode_at(layer, normed)]
        output = transcoder.write_at(layer, self.activations) + transcoder.b_dec[layer]
        return torch.cat([mlp(normed[:, :1]), output[:, 1:]], 1) if self.from_position_0 else output


def mlp_activations(seen: Hooks, places: Bool[Tensor, "batch pos"]) -> tuple[Streams, Streams]:
    """The inputs and outputs that a pass kept, at some of its places."""
    inputs, outputs = ([one[places] for one in seen.seen[point]] for point in MLP_POINTS)
    return torch.stack(inputs), torch.stack(outputs)
