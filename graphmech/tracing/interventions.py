"""Change features in the real model and see what it then predicts.

The MLPs still run. Changing a feature from a to a' adds (a' - a) times its decoder to the MLP
outputs that it writes to, so with no change the model is exactly itself.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.models import Transcoder
from graphmech.models.gpt import MLP, Heads, Hooks, Stream
from graphmech.models.precision import full_float32
from graphmech.tracing.frozen import FrozenModel
from graphmech.tracing.graph import AttributionGraph, Kind


@dataclass(frozen=True)
class Edit:
    """A feature's activation a becomes `scale * a + add`."""

    layer: int
    position: int
    feature: int
    scale: float = 1.0
    add: float = 0.0


@dataclass(frozen=True)
class Feature:
    """One feature at one position. Layers and positions count from 0."""

    layer: int
    position: int
    index: int
    is_neuron: bool = field(default=False, compare=False, repr=False)
    """Whether it is one of the MLP's own neurons, which count apart from a transcoder's features."""

    def zero(self) -> Edit:
        return self.set(0.0)

    def set(self, value: float) -> Edit:
        return Edit(self.layer, self.position, self.index, scale=0.0, add=value)

    def scale(self, factor: float) -> Edit:
        return Edit(self.layer, self.position, self.index, scale=factor)


Trials = Sequence[Sequence[Edit]]


class _Editor(Hooks):
    def __init__(self, transcoder: Transcoder, trials: Trials, patterns: Tensor | None) -> None:
        super().__init__()
        self.transcoder, self.patterns = transcoder, patterns
        self.changes: list[Tensor] = []
        self.edits: dict[int, dict[tuple[int, int, int], tuple[float, float]]] = defaultdict(dict)
        for trial, edits in enumerate(trials):
            for edit in edits:  # edits of one feature apply in order
                place = (trial, edit.position, edit.feature)
                scale, add = self.edits[edit.layer].get(place, (1.0, 0.0))
                self.edits[edit.layer][place] = (edit.scale * scale, edit.scale * add + edit.add)

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        if self.patterns is None:
            return super().attend(layer, query, key, value)
        return self.patterns[layer] @ value

    def mlp(self, layer: int, mlp: MLP, normed: Stream) -> Stream:
        transcoder = self.transcoder
        change = normed.new_zeros(*normed.shape[:2], transcoder.features)
        if edits := self.edits[layer]:
            places = torch.tensor(list(edits), device=normed.device).unbind(1)
            scale, add = normed.new_tensor(list(edits.values())).unbind(1)
            change[places] = (scale - 1) * transcoder.encode_at(layer, normed)[places] + add
        self.changes.append(change)
        return mlp(normed) + transcoder.write_at(layer, self.changes)


@torch.no_grad()
@full_float32()
def intervene(
    frozen: FrozenModel, transcoder: Transcoder, trials: Trials, freeze_attention: bool
) -> Float[Tensor, "trial vocab"]:
    """The next token's logits under each list of edits. Norm scales are never frozen here."""
    for edit in (edit for edits in trials for edit in edits):
        _check(edit, frozen.length, transcoder)
    editor = _Editor(transcoder, trials, frozen.patterns if freeze_attention else None)
    hidden = frozen.model.hidden(frozen.tokens.expand(len(trials), -1), hooks=editor)
    return frozen.model.unembed(hidden[:, -1]).cpu()


def _check(edit: Edit, length: int, transcoder: Transcoder) -> None:
    if not isinstance(edit, Edit):
        raise GraphmechError(f"{edit!r} is not an edit; use a Feature's .zero, .set or .scale")
    for name, value, first, last in (
        ("layer", edit.layer, 0, transcoder.layers - 1),
        ("position", edit.position, 1, length - 1),
        ("feature", edit.feature, 0, transcoder.features - 1),
    ):
        if not first <= value <= last:
            raise GraphmechError(f"cannot edit {name} {value}; use {first} to {last}")
    if not math.isfinite(edit.scale + edit.add):
        raise GraphmechError(f"cannot apply {edit}; use finite numbers")


def feature_at(graph: AttributionGraph, node: int, is_neuron: bool = False) -> Feature:
    found = graph.nodes[node]
    return Feature(found.layer, found.position, found.feature, is_neuron)


@full_float32()
def predicted_effects(
    graph: AttributionGraph, slopes: Float[Tensor, " node"], logit: int, features: Int[Tensor, " n"]
) -> Float[Tensor, " n"]:
    """The change in a centred logit that the graph predicts for zeroing each feature alone.

    It follows all paths, with each feature on the way responding to its input at its slope.
    """
    nodes = graph.nodes
    gain = torch.zeros_like(nodes.activation)  # d logit / d pre-activation
    gain[logit] = 1
    totals = torch.zeros_like(gain)
    for block in reversed(graph.inputs):
        if nodes.kind[block.targets[0]] == Kind.FEATURE:
            per_activation = totals[block.targets] / nodes.activation[block.targets]
            gain[block.targets] = per_activation * slopes[block.targets]
        totals[: len(block.weights)] += block.weights @ gain[block.targets]
    return -totals[features]
