"""Links: the edges of a circuit, found by gradients and tested by path patching.

Patching a site shows that its output matters, but not who reads it. A link is one direct route along
the residual stream. It runs from a *source*, which is a site or an input embedding, into one input of a
*target*: a head's query, key or value, an MLP's input, or the model's output.

There are too many possible links to patch them all, so `links_among` works in two stages:

1. It scores each link as the change in the source's output between the prompts, dotted with the
   gradient that comes back through just that input of the target. This is edge attribution patching.
2. It measures the exact effect of the strongest. That one input gets the source's output on the second
   prompt, everything else gets its output on the first, and all that lies above the target responds.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from graphmech.console import with_progress_if_slow
from graphmech.models import Heads, Stream
from graphmech.models.intervention import Point
from graphmech.models.precision import full_float32
from graphmech.patching.passes import MLP_UNIT, Contrast, Rerun
from graphmech.patching.sites import Gradients, Site

MIN_SHARE_OF_GAP = 0.01
"""A link is left out if its absolute score is less than this share of the gap."""
MAX_LINKS = 200
"""Each link costs a forward pass, so only this many of the strongest are patched and listed."""

TargetInput = Literal["query", "key", "value", "mlp", "output", "thought"]
_HEAD_INPUTS: tuple[Literal["query", "key", "value"], ...] = ("query", "key", "value")
StreamGradient = Float[Tensor, "pos d_model"]


class Link(NamedTuple):
    source: Site | None
    """None stands for the input at `position`: an edited token's embedding, or a thought."""
    target: Site | None
    """None stands for what follows the last layer: the output, or the thought after `position`."""
    enters: TargetInput
    """The input of the target by which the link enters."""
    position: int
    """The source's position, which is where the target reads it."""
    score: float
    """The estimate from gradients, in logits."""
    effect: float
    """The exact effect of patching this link alone, as a share of the gap."""


class _Source(NamedTuple):
    site: Site | None
    """None stands for the input at the position."""
    position: int
    change: Float[Tensor, " d_model"]
    """What it writes to the residual stream on the first prompt, less what it writes on the second."""


class _Candidate(NamedTuple):
    """A link that has been scored, and not yet patched."""

    source: _Source
    target: Site | None
    enters: TargetInput
    score: float


@full_float32()
def links_among(contrast: Contrast, sites: Sequence[Site]) -> list[Link]:
    """Returns the links among the sites, the differing inputs and the output, the strongest first."""
    candidates = _score_links(contrast, sites)
    candidates.sort(key=lambda candidate: -abs(candidate.score))
    links = []
    for source, target, enters, score in with_progress_if_slow(
        candidates[:MAX_LINKS], "patching links"
    ):
        effect = _PathPatch(contrast, source, target, enters).effect()
        links.append(Link(source.site, target, enters, source.position, score, effect))
    return links


def _score_links(contrast: Contrast, sites: Sequence[Site]) -> list[_Candidate]:
    """Returns every link whose score reaches `MIN_SHARE_OF_GAP`."""
    gradients = Gradients.of(contrast, keep_graph=True)
    sources = _sources(contrast, sites)
    changes = torch.stack([source.change for source in sources])
    positions = [source.position for source in sources]
    # The inputs come before every site, and the output after.
    source_order = torch.tensor(
        [-1 if source.site is None else _order_in_pass(source.site) for source in sources]
    )
    candidates = []
    for target in with_progress_if_slow((*sites, None), "scoring links"):
        target_order = math.inf if target is None else _order_in_pass(target)
        is_upstream = source_order < target_order
        for enters, gradient in _gradients_by_input(gradients, target):
            scores = (changes * gradient[positions]).sum(1).cpu() * is_upstream
            is_strong = scores.abs() >= MIN_SHARE_OF_GAP * contrast.gap
            for index in is_strong.nonzero()[:, 0].tolist():
                candidates.append(_Candidate(sources[index], target, enters, float(scores[index])))
    return candidates


def _sources(contrast: Contrast, sites: Sequence[Site]) -> list[_Source]:
    """Returns all that a link can start from: the sites, and the inputs that differ between the prompts."""
    sources = []
    for site in sites:
        unit = MLP_UNIT if site.head is None else site.head
        change = contrast.changes[site.layer, unit, site.position]
        sources.append(_Source(site, site.position, change))
    for position in contrast.inputs_differ.nonzero()[:, 0].tolist():
        change = contrast.first.residuals[0, position] - contrast.second.residuals[0, position]
        sources.append(_Source(None, position, change))
    return sources


def _order_in_pass(site: Site) -> int:
    """Returns when the site runs: 0 for the heads of layer 0, 1 for its MLP, 2 for the next heads."""
    return 2 * site.layer + 1 if site.head is None else 2 * site.layer


def _gradients_by_input(
    gradients: Gradients, target: Site | None
) -> Iterator[tuple[TargetInput, StreamGradient]]:
    """Yields each input of the target, with the gradient that reaches the residual stream through it."""
    if target is None:
        gradient = _mean_gradient(gradients, gradients.output_gradient)
        length = len(gradient)
        is_last = torch.arange(length, device=gradient.device)[:, None] == length - 1
        yield "output", gradient * is_last
        yield "thought", gradient * ~is_last
    elif not gradients.covers(target):
        return
    elif target.head is None:
        yield "mlp", _gradient_through_mlp(gradients, target)
    else:
        yield from _gradients_through_head(gradients, target)


def _gradient_through_mlp(gradients: Gradients, target: Site) -> StreamGradient:
    """Backpropagates from the output of this MLP site alone to the residual stream that it reads."""
    from_end = gradients.index_of(target)
    layer_gradient = gradients.mlp_gradients[target.layer]
    target_gradient = torch.zeros_like(layer_gradient)
    target_gradient[:, from_end] = layer_gradient[:, from_end]

    mlp_output = gradients.activations["mlp_out"][target.layer]
    stream = gradients.activations["middle"][target.layer]
    [stream_gradient] = torch.autograd.grad(
        mlp_output, [stream], target_gradient, retain_graph=True
    )
    return _mean_gradient(gradients, stream_gradient)


def _gradients_through_head(
    gradients: Gradients, target: Site
) -> Iterator[tuple[TargetInput, StreamGradient]]:
    """Backpropagates from this head site alone to the residual stream, by query, key and value in turn."""
    from_end = gradients.index_of(target)
    layer_gradient = gradients.head_gradients[target.layer]
    target_gradient = torch.zeros_like(layer_gradient)
    target_gradient[:, target.head, from_end] = layer_gradient[:, target.head, from_end]

    # One backward pass to the stream would add the three routes up, so we stop at the head's inputs.
    head_outputs = gradients.activations["mixed"][target.layer]
    inputs = [gradients.activations[name][target.layer] for name in _HEAD_INPUTS]
    input_gradients = torch.autograd.grad(head_outputs, inputs, target_gradient, retain_graph=True)

    stream = gradients.activations["residual"][target.layer]
    for name, head_input, input_gradient in zip(_HEAD_INPUTS, inputs, input_gradients, strict=True):
        [stream_gradient] = torch.autograd.grad(
            head_input, [stream], input_gradient, retain_graph=True
        )
        yield name, _mean_gradient(gradients, stream_gradient)


def _mean_gradient(
    gradients: Gradients, stream_gradient: Float[Tensor, "alpha live d_model"]
) -> StreamGradient:
    """Averages over the interpolated inputs, and pads with zeros for the prompt's earlier positions."""
    missing_positions = gradients.contrast.length - stream_gradient.shape[1]
    return F.pad(stream_gradient.mean(0), (0, 0, missing_positions, 0))


class _PathPatch(Rerun):
    """A run of the first prompt in which one input of one target sees a source as on the second prompt.

    An `Intervention` cannot do this, since a change to the residual stream reaches all that reads it.
    So the stream is left alone, and the hooks compute that one input from a patched copy.
    """

    needs_every_position = True  # `attend` recomputes keys and values for all the live positions

    def __init__(
        self, contrast: Contrast, source: _Source, target: Site | None, enters: TargetInput
    ) -> None:
        super().__init__(contrast.model, contrast.first, contrast.live_from(source.position))
        self.contrast = contrast
        self.target = target
        self.enters = enters
        self.layer = contrast.model.settings.depth - 1 if target is None else target.layer
        self.block = contrast.model.block(self.layer)
        self.stream_before_layer = contrast.first.residuals[self.layer, None, source.position :]
        # Adding this to the stream swaps the source's output for the one on the second prompt.
        self.patch = torch.zeros_like(self.stream_before_layer)
        self.patch[0, 0] = -source.change  # the source is at the first live position
        self._stream_before_mlp: Stream | None = None

    @torch.no_grad()
    @full_float32()
    def effect(self) -> float:
        """Runs the model from the target's layer up, and returns the patch's effect."""
        logits = self.logits({self.layer: self.stream_before_layer})
        return float(self.contrast.effect(logits))

    def visit(self, point: Point, layer: int, value: Tensor) -> Tensor:
        """Patches a link into an MLP, into the output or into a thought."""
        if point == "middle":
            self._stream_before_mlp = value
        if self.enters == "mlp" and point == "mlp_in" and layer == self.layer:
            assert self._stream_before_mlp is not None
            return self.block.ln2(self._patched(self._stream_before_mlp))
        if self.target is None and point == "residual" and layer == self.layer + 1:
            return self._patched(value)
        return super().visit(point, layer, value)

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        """Patches a link into a head: attends again with one input patched, and keeps the target's part."""
        head_outputs = super().attend(layer, query, key, value)
        target = self.target
        if target is None or target.head is None or layer != self.layer:
            return head_outputs
        # The queries are those of the last positions. In the last layer that is often just one, since
        # no other output is read. A target that lies earlier matters only for the thought that it feeds,
        # and was patched in the pass that computed that thought.
        query_count = query.shape[2]
        first_query_position = self.contrast.length - query_count
        if target.position < first_query_position:
            return head_outputs

        rotations = self.model.rotations(self.live[None])
        normed = self.block.ln1(self._patched(self.stream_before_layer))
        if self.enters == "query":
            query = self.block.queries(normed, rotations)[:, :, -query_count:]
        elif self.enters == "key":
            key = self.block.keys(normed, rotations)
        else:
            value = self.block.values(normed)
        patched_outputs = super().attend(layer, query, key, value)
        from_end = target.position - self.contrast.length
        head_outputs[0, target.head, from_end] = patched_outputs[0, target.head, from_end]
        return head_outputs

    def _patched(self, stream: Stream) -> Stream:
        """Returns the stream with the patch added. The stream may hold only the last live positions."""
        return stream + self.patch[:, -stream.shape[1] :]
