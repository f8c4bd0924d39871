"""Testing an attribution graph: change a feature in the real model, and see what it then predicts.

A graph claims that a feature supports a logit, but it describes a frozen, linear model. If the claim is
true of the real one, then to zero the feature should lower the logit by about as much as the graph says.

The real model has no features, only MLPs, and those still run. To change a feature's activation from a
to a', we add (a' - a) times its decoder vector to the MLP outputs that it writes to. So with no change,
the model is exactly itself.

A `Feature` makes `Edit`s, and `intervene` runs the model with them. `predicted_effects` gives what the
graph expects to happen.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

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
    """A change to one feature at one position: its activation a becomes `scale * a + add`."""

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
    """Whether it is one of the MLP's own neurons, which are numbered apart from a transcoder's features."""

    def zero(self) -> Edit:
        """Returns the edit that switches the feature off."""
        return self.set(0.0)

    def set(self, value: float) -> Edit:
        """Returns the edit that sets the feature's activation to `value`."""
        return Edit(self.layer, self.position, self.index, scale=0.0, add=value)

    def scale(self, factor: float) -> Edit:
        """Returns the edit that multiplies the feature's activation by `factor`."""
        return Edit(self.layer, self.position, self.index, scale=factor)


Trials = Sequence[Sequence[Edit]]
"""A trial is one run of the prompt, with a list of edits. Several trials run as one batch."""


def feature_at(graph: AttributionGraph, node: int, is_neuron: bool = False) -> Feature:
    """Returns the feature that a feature node of the graph stands for. Raises for any other node."""
    row = graph.nodes[node]
    if row.kind != Kind.FEATURE:
        raise GraphmechError(
            f"node {node} is of the kind {Kind(row.kind).name.lower()}; pick a feature node"
        )
    return Feature(row.layer, row.position, row.feature, is_neuron)


@torch.no_grad()
@full_float32()
def intervene(
    frozen: FrozenModel, transcoder: Transcoder, trials: Trials, freeze_attention: bool
) -> Float[Tensor, "trial vocab"]:
    """Returns the real model's logits for the next token, under each list of edits.

    `freeze_attention` holds the attention patterns at their recorded values. Norm scales always respond.
    """
    for edits in trials:
        for edit in edits:
            _check_edit(edit, frozen.length, transcoder)
    hooks = _FeatureEditor(transcoder, trials, frozen.patterns if freeze_attention else None)
    hidden = frozen.model.hidden(frozen.tokens.expand(len(trials), -1), hooks=hooks)
    return frozen.model.unembed(hidden[:, -1]).cpu()


def _check_edit(edit: Edit, length: int, transcoder: Transcoder) -> None:
    if not isinstance(edit, Edit):
        raise GraphmechError(f"{edit!r} is not an edit; use a Feature's .zero, .set or .scale")
    _check_range("layer", edit.layer, 0, transcoder.layers - 1)
    _check_range("position", edit.position, 1, length - 1)  # the start token has no features
    _check_range("feature", edit.feature, 0, transcoder.features - 1)
    if not math.isfinite(edit.scale + edit.add):
        raise GraphmechError(f"cannot apply {edit}; use finite numbers")


def _check_range(name: str, value: int, first: int, last: int) -> None:
    if not first <= value <= last:
        raise GraphmechError(f"cannot edit {name} {value}; use {first} to {last}")


class _FeatureEditor(Hooks):
    """Hooks that make each trial's edits in its own row of the batch."""

    def __init__(
        self, transcoder: Transcoder, trials: Trials, frozen_patterns: Tensor | None
    ) -> None:
        super().__init__()
        self.transcoder = transcoder
        self.frozen_patterns = frozen_patterns
        self.activation_changes: list[Float[Tensor, "trial pos feature"]] = []
        """The changes in each layer so far. A cross-layer feature also writes to the later layers."""
        self.edits_by_layer: dict[int, dict[tuple[int, int, int], Edit]] = defaultdict(dict)
        """For each layer, one combined edit for each (trial, position, feature)."""
        for trial, edits in enumerate(trials):
            for edit in edits:
                self._add(trial, edit)

    def _add(self, trial: int, edit: Edit) -> None:
        """Stores the edit, so that it applies after any earlier edit of the same feature."""
        edits = self.edits_by_layer[edit.layer]
        index = (trial, edit.position, edit.feature)
        earlier = edits.get(index, Edit(edit.layer, edit.position, edit.feature))
        edits[index] = replace(
            edit, scale=edit.scale * earlier.scale, add=edit.scale * earlier.add + edit.add
        )

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        if self.frozen_patterns is None:
            return super().attend(layer, query, key, value)
        return self.frozen_patterns[layer] @ value

    def mlp(self, layer: int, mlp: MLP, normed: Stream) -> Stream:
        """Returns the real MLP's output, plus what the changes in the features write to it."""
        changes = normed.new_zeros(*normed.shape[:2], self.transcoder.features)
        if edits := self.edits_by_layer[layer]:
            indices = torch.tensor(list(edits), device=normed.device).unbind(1)
            scales = normed.new_tensor([edit.scale for edit in edits.values()])
            additions = normed.new_tensor([edit.add for edit in edits.values()])
            activations = self.transcoder.encode_at(layer, normed)[indices]
            changes[indices] = (scales - 1) * activations + additions
        self.activation_changes.append(changes)
        return mlp(normed) + self.transcoder.write_at(layer, self.activation_changes)


@full_float32()
def predicted_effects(
    graph: AttributionGraph, slopes: Float[Tensor, " node"], logit: int, features: Int[Tensor, " n"]
) -> Float[Tensor, " n"]:
    """Returns the change in a centred logit that the graph predicts, for zeroing each feature alone.

    That is -(activation x gradient), along all paths, which we get by a backward pass over the graph.
    It goes from the top layer down. Each layer's targets have by then had all that comes from above, so
    their gradients are final, and they pass them on to their sources.

    `logit` and `features` are rows of the node table, and `slopes` comes from `Attribution.slopes`.
    """
    nodes = graph.nodes
    # An edge's weight has its source's activation as a factor. So what a source gathers over its edges
    # is not its gradient, but its activation times that.
    activation_times_gradient = torch.zeros_like(nodes.activation)
    pre_activation_gradients = torch.zeros_like(nodes.activation)
    pre_activation_gradients[logit] = 1
    for edges in reversed(graph.inputs):
        targets = edges.targets
        if (
            nodes.kind[targets[0]] == Kind.FEATURE
        ):  # the logits come first, and have their gradients
            activation_gradients = activation_times_gradient[targets] / nodes.activation[targets]
            pre_activation_gradients[targets] = activation_gradients * slopes[targets]
        through_this_layer = edges.weights @ pre_activation_gradients[targets]
        activation_times_gradient[: edges.source_count] += through_this_layer
    return -activation_times_gradient[features]
