"""Links: what one site of a circuit hands straight to another, along the residual stream.

A link's score is the change in its source's output, times the gradient that comes back through just
that input of its target. Its effect is exact: the source's output on the second prompt is given to
that input alone, and everything above responds.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from graphmech.console import if_slow
from graphmech.models import Heads, Stream
from graphmech.models.intervention import Point
from graphmech.models.precision import full_float32
from graphmech.patching.passes import Contrast, Rerun
from graphmech.patching.sites import Gradients, Site

MIN_SHARE = 0.01
"""A link is listed if its score is at least this share of the gap."""
MAX_LINKS = 200

Entry = Literal["query", "key", "value", "mlp", "output", "thought"]
_HEAD_ENTRIES: tuple[Literal["query", "key", "value"], ...] = ("query", "key", "value")


class Link(NamedTuple):
    source: Site | None
    """None for the embedding of an edited token, or for a thought's input."""
    target: Site | None
    """None for the output, or for the thought that follows the source's position."""
    enters: Entry
    position: int
    """Where the target reads it, which is the source's position."""
    score: float
    effect: float


@full_float32()
def links_among(contrast: Contrast, sites: Sequence[Site]) -> list[Link]:
    """The strongest first."""
    gradients = Gradients.of(contrast, keep_graph=True)
    sources: list[tuple[Site | None, int]] = [(site, site.position) for site in sites]
    sources += [(None, position) for position in contrast.inputs_differ.nonzero()[:, 0].tolist()]
    changes = torch.stack([output_change(contrast, *source) for source in sources])
    positions = [position for _, position in sources]
    stages = torch.tensor([-1 if site is None else _stage(site) for site, _ in sources])
    found = []
    for target in if_slow((*sites, None), "scoring links"):
        below = stages < (torch.inf if target is None else _stage(target))
        for enters, directions in _read_directions(gradients, target):
            scores = (changes * directions[positions]).sum(1).cpu() * below
            for source in (scores.abs() >= MIN_SHARE * contrast.gap).nonzero()[:, 0].tolist():
                found.append((float(scores[source]), source, target, enters))
    found.sort(key=lambda link: -abs(link[0]))
    links = []
    for score, source, target, enters in if_slow(found[:MAX_LINKS], "patching links"):
        site, position = sources[source]
        effect = _Reroute(contrast, target, enters, position, -changes[source]).effect()
        links.append(Link(site, target, enters, position, score, effect))
    return links


def _stage(site: Site) -> int:
    """The order in which sites read and write the stream."""
    return 2 * site.layer + (site.head is None)


def output_change(
    contrast: Contrast, site: Site | None, position: int
) -> Float[Tensor, " d_model"]:
    """What a site, or an embedding, writes on the first prompt less what it writes on the second."""
    if site is None:
        return contrast.first.residuals[0, position] - contrast.second.residuals[0, position]
    return contrast.changes[site.layer, -1 if site.head is None else site.head, position]


def _read_directions(
    gradients: Gradients, target: Site | None
) -> Iterator[tuple[Entry, Float[Tensor, "pos d_model"]]]:
    """For each input of the target, the mean gradient that it sends back to the stream."""
    seen, length = gradients.seen, gradients.contrast.length

    def back(output: Tensor, inputs: Sequence[Tensor], gradient: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(output, inputs, gradient, retain_graph=True)

    def over_prompt(gradient: Stream) -> Float[Tensor, "pos d_model"]:
        return nn.functional.pad(gradient.mean(0), (0, 0, length - gradient.shape[1], 0))

    if target is None:
        at_the_top = over_prompt(gradients.at_output)
        is_last = torch.arange(length, device=at_the_top.device)[:, None] == length - 1
        yield "output", at_the_top * is_last
        yield "thought", at_the_top * ~is_last
        return
    layer, from_end = target.layer, target.position - length
    if -from_end > gradients.at_mlps[layer].shape[1]:
        return  # the logits cannot see it, or it is the same on both prompts
    if target.head is None:
        own = torch.zeros_like(gradients.at_mlps[layer])
        own[:, from_end] = gradients.at_mlps[layer][:, from_end]
        yield "mlp", over_prompt(*back(seen["mlp_out"][layer], [seen["middle"][layer]], own))
        return
    own = torch.zeros_like(gradients.at_heads[layer])
    own[:, target.head, from_end] = gradients.at_heads[layer][:, target.head, from_end]
    inputs = [seen[point][layer] for point in _HEAD_ENTRIES]
    at_inputs = back(seen["mixed"][layer], inputs, own)
    for enters, tensor, gradient in zip(_HEAD_ENTRIES, inputs, at_inputs, strict=True):
        yield enters, over_prompt(*back(tensor, [seen["residual"][layer]], gradient))


class _Reroute(Rerun):
    """The first prompt, with `change` added at one position for one input of one target."""

    needs_every_position = True

    def __init__(
        self, contrast: Contrast, target: Site | None, enters: Entry, position: int, change: Tensor
    ) -> None:
        live = contrast.live_from(position)
        super().__init__(contrast.model, contrast.first, live)
        self.contrast, self.target, self.enters = contrast, target, enters
        self.layer = contrast.model.settings.depth - 1 if target is None else target.layer
        self.block = contrast.model.block(self.layer)
        self.stream = contrast.first.residuals[self.layer, None, position:]
        self.change = torch.zeros_like(self.stream)
        self.change[0, 0] = change

    @torch.no_grad()
    @full_float32()
    def effect(self) -> float:
        joining = [self.stream[:0]] * self.layer + [self.stream]
        return float(self.contrast.effect(self.logits(joining)))

    def visit(self, point: Point, layer: int, value: Tensor) -> Tensor:
        if point == "middle":
            self._middle = value
        if (point, layer, self.enters) == ("mlp_in", self.layer, "mlp"):
            return self.block.ln2(self._middle + self.change[:, -value.shape[1] :])
        if (point, layer, self.target) == ("residual", self.layer + 1, None):
            return value + self.change[:, -value.shape[1] :]
        return super().visit(point, layer, value)

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        mixed = super().attend(layer, query, key, value)
        if layer != self.layer or self.target is None or self.target.head is None:
            return mixed
        block, rotations = self.block, self.model.rotations(self.live[None])
        normed = block.ln1(self.stream + self.change)
        if self.enters == "query":
            query = block.queries(normed, rotations)[:, :, -query.shape[2] :]
        elif self.enters == "key":
            key = block.keys(normed, rotations)
        else:
            value = block.values(normed)
        site = (0, self.target.head, self.target.position - self.contrast.length)
        if -site[2] <= mixed.shape[2]:  # the last pass leaves out a site that only feeds a thought
            mixed[site] = super().attend(layer, query, key, value)[site]
        return mixed
