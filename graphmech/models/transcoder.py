"""Transcoders: sparse replacements for the MLPs, whose features are the nodes of an attribution graph.

One `Transcoder` covers all layers. `Neurons` offers the MLPs' own neurons through the same interface, for
a model without trained transcoders. `Replacement` runs the model with either in place of its MLPs.
"""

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
"""What a transcoder reads, and what it is trained to write."""
MAX_NEURONS_PER_TRACE = 4000


class Transcoder(nn.Module):
    """Features that each read one MLP's normalised input, and write to that MLP's output.

    With `cross_layer`, a feature also writes to the outputs of all the MLPs above. The methods whose
    names end in `_at` work on one layer, during a forward pass. The others take all layers at once.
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
        self.layers = layers
        self.features = features
        self.d_model = d_model
        self.cross_layer = cross_layer
        self.activation = activation
        self.k = k
        self.W_enc = nn.Parameter(torch.zeros(layers, features, d_model))
        self.b_enc = nn.Parameter(torch.zeros(layers, features))
        # W_dec is [to_layer, from_layer, feature, d_model], so that all that writes to one layer is one
        # matrix. Without `cross_layer`, only the layer itself writes there, and from_layer has size 1.
        from_layers = layers if cross_layer else 1
        self.W_dec = nn.Parameter(torch.zeros(layers, from_layers, features, d_model))
        self.b_dec = nn.Parameter(torch.zeros(layers, d_model))

    @classmethod
    def from_settings(cls, settings: TranscoderSettings, model: ModelSettings) -> "Transcoder":
        """Returns a transcoder of the configured shape, with all weights 0."""
        return cls(
            layers=model.depth,
            features=settings.features,
            d_model=model.d_model,
            cross_layer=settings.kind == "cross_layer",
            activation=settings.activation,
            k=settings.k,
        )

    def feature_cap(self, wanted: int) -> int:
        """Returns how many features an attribution graph may hold. Only `Neurons` lowers `wanted`."""
        return wanted

    def written_by(self, layer: int) -> range:
        """Returns the layers to which the features of `layer` write."""
        if self.cross_layer:
            return range(layer, self.layers)
        return range(layer, layer + 1)

    def writers_of(self, layer: int) -> range:
        """Returns the layers whose features write to `layer`."""
        if self.cross_layer:
            return range(layer + 1)
        return range(layer, layer + 1)

    def decoder(self, from_layer: int, to_layer: int) -> Float[Tensor, "feature d_model"]:
        """Returns the vector that each feature of `from_layer` writes to `to_layer`."""
        return self.W_dec[to_layer, from_layer if self.cross_layer else 0]

    def decoder_norms(self) -> Float[Tensor, "layer feature"]:
        """Returns the length of each feature's decoder, over all the layers that it writes to."""
        squared_norms = self.W_dec.square().sum(-1)  # [to_layer, from_layer, feature]
        if self.cross_layer:
            by_feature = squared_norms.permute(2, 0, 1)  # [feature, to_layer, from_layer]
            upwards_only = by_feature.tril()  # no feature writes to a layer below its own
            squared_norms = upwards_only.sum(1).T  # [from_layer, feature]
        # The square root of 0 would have an infinite gradient.
        return squared_norms.reshape(self.layers, self.features).clamp(min=1e-12).sqrt()

    def pre_activations(self, normed: Streams) -> Features:
        return torch.baddbmm(self.b_enc[:, None], normed, self.W_enc.mT)

    def activate(self, pre: Float[Tensor, "... feature"]) -> Float[Tensor, "... feature"]:
        """Applies a ReLU to pre-activations. With "topk", all but the `k` largest become 0 first."""
        if self.activation == "topk":
            values, indices = pre.topk(self.k, sorted=False)
            pre = torch.zeros_like(pre).scatter(-1, indices, values)
        return pre.relu()

    def encode(self, normed: Streams) -> Features:
        """Returns the features' activations, given the MLPs' inputs."""
        return self.activate(self.pre_activations(normed))

    def slopes(self, normed: Streams) -> Features:
        """Returns the derivative of each activation with respect to its own pre-activation."""
        with torch.enable_grad():
            pre = self.pre_activations(normed).detach().requires_grad_()
            return torch.autograd.grad(self.activate(pre).sum(), pre)[0]

    def write(self, activations: Features) -> Streams:
        """Returns what the features add to each MLP's output, without the bias."""
        if not self.cross_layer:
            return activations @ self.W_dec.squeeze(1)
        # With the layers' features side by side, each output takes a single matrix product.
        side_by_side = activations.transpose(0, 1).flatten(1)  # [token, layer * feature]
        outputs = []
        for to_layer, decoders in enumerate(self.W_dec.unbind()):
            writer_count = to_layer + 1
            writing_features = side_by_side[:, : writer_count * self.features]
            outputs.append(writing_features @ decoders[:writer_count].flatten(0, 1))
        return torch.stack(outputs)

    def decode(self, activations: Features) -> Streams:
        """Returns the reconstruction of each MLP's output."""
        return self.write(activations) + self.b_dec[:, None]

    def pre_activations_at(self, layer: int, normed: Stream) -> LayerFeatures:
        return F.linear(normed, self.W_enc[layer], self.b_enc[layer])

    def encode_at(self, layer: int, normed: Stream) -> LayerFeatures:
        return self.activate(self.pre_activations_at(layer, normed))

    def write_at(self, layer: int, activations: Sequence[LayerFeatures]) -> Stream:
        """Returns what the features add to one MLP's output, given those of the layers up to it."""
        first, *others = [
            activations[from_layer] @ self.decoder(from_layer, layer)
            for from_layer in self.writers_of(layer)
        ]
        return sum(others, first)


class Neurons(Transcoder):
    """The MLPs themselves, with each neuron as a feature. This is exact, but not sparse."""

    def __init__(self, model: GPT) -> None:
        settings = model.settings
        # An attention-only model gets one feature that never fires, so that no tensor is empty.
        super().__init__(settings.depth, max(1, settings.d_mlp), settings.d_model)
        self._mlp_activation = model.block(0).mlp.activation
        self.to(model.embed.weight)  # its device and dtype
        self.requires_grad_(False)
        if settings.d_mlp:
            mlps = [model.block(layer).mlp for layer in range(settings.depth)]
            self.W_enc.copy_(torch.stack([mlp.up.weight for mlp in mlps]).detach())
            self.b_enc.copy_(torch.stack([mlp.up.bias for mlp in mlps]).detach())
            self.W_dec.copy_(torch.stack([mlp.down.weight.T for mlp in mlps])[:, None].detach())
            self.b_dec.copy_(torch.stack([mlp.down.bias for mlp in mlps]).detach())

    def activate(self, pre: Float[Tensor, "... feature"]) -> Float[Tensor, "... feature"]:
        return self._mlp_activation(pre)

    def feature_cap(self, wanted: int) -> int:
        """Returns a lower cap than for sparse features, since every neuron is active at every position."""
        return min(wanted, MAX_NEURONS_PER_TRACE)


class GatedNeurons(Neurons):
    """The neurons of gated MLPs, each of which is its gate times its pre-activation.

    An attribution graph holds the gate fixed, as it does attention, and so the gate is the slope. The
    activation does not follow from the pre-activation alone, so use `encode` here and not `activate`.
    """

    def __init__(self, model: GPT) -> None:
        super().__init__(model)
        self._gates = [model.block(layer).mlp.gate for layer in range(self.layers)]

    def _gate_at(self, layer: int, normed: Tensor) -> Tensor:
        gate = self._gates[layer]
        assert gate is not None
        return self._mlp_activation(gate(normed))

    def slopes(self, normed: Streams) -> Features:
        return torch.stack([self._gate_at(layer, inputs) for layer, inputs in enumerate(normed)])

    def encode(self, normed: Streams) -> Features:
        return self.slopes(normed) * self.pre_activations(normed)

    def encode_at(self, layer: int, normed: Stream) -> LayerFeatures:
        return self._gate_at(layer, normed) * self.pre_activations_at(layer, normed)


def neurons_of(model: GPT) -> Neurons:
    """Returns the model's own neurons as a transcoder, whether or not its MLPs are gated."""
    if model.settings.gated and model.settings.d_mlp:
        return GatedNeurons(model)
    return Neurons(model)


class Replacement(Hooks):
    """Hooks that run a transcoder in place of every MLP. With None, the MLPs stay.

    Position 0 keeps its real MLP output, since the transcoders are not trained on it. These hooks do not
    support latent thoughts, for which no transcoders are trained.
    """

    def __init__(self, transcoder: Transcoder | None) -> None:
        super().__init__()
        self.transcoder = transcoder
        self.pass_includes_position_0 = True
        """Decoding clears this after the prompt, since each later pass holds only the newest token."""
        self.activations: list[Tensor] = []
        """The features of the current pass, for each layer so far."""

    def mlp(self, layer: int, mlp: MLP, normed: Stream) -> Stream:
        transcoder = self.transcoder
        if transcoder is None:
            return mlp(normed)
        del self.activations[layer:]  # left over from an earlier pass
        self.activations.append(transcoder.encode_at(layer, normed))
        output = transcoder.write_at(layer, self.activations) + transcoder.b_dec[layer]
        if not self.pass_includes_position_0:
            return output
        return torch.cat([mlp(normed[:, :1]), output[:, 1:]], 1)


def mlp_activations(seen: Hooks, places: Bool[Tensor, "batch pos"]) -> tuple[Streams, Streams]:
    """Returns the MLPs' inputs and outputs at the marked tokens, from hooks that kept `MLP_POINTS`."""
    inputs = [at_layer[places] for at_layer in seen.seen["mlp_in"]]
    outputs = [at_layer[places] for at_layer in seen.seen["mlp_out"]]
    return torch.stack(inputs), torch.stack(outputs)
