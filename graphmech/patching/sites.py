"""Sites: the output of one head or one MLP at one position. Scores rank them, and patches test them.

Tensors over sites are [layer, unit, pos], where a layer's units are its heads and then its MLP.
Scores are integrated gradients, as in Hanna, Pezzelle and Belinkov 2024 (arXiv 2403.17806).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.console import if_slow
from graphmech.models import Stream
from graphmech.models.intervention import Intervention, Point
from graphmech.models.precision import full_float32
from graphmech.patching.passes import Contrast, Pass, Rerun, rows_per_rerun

POINTS = 8
"""Gradients are taken at the midpoints of so many equal stretches between the two embeddings."""

_KEPT: tuple[Point, ...] = ("residual", "query", "key", "value", "mixed", "middle", "mlp_out")
SiteScores = Float[Tensor, "layer unit pos"]
SiteSets = Bool[Tensor, "row layer unit pos"]


class Site(NamedTuple):
    """Layers, heads and positions count from 0."""

    layer: int
    position: int
    head: int | None
    """None for the MLP."""
    score: float
    """An estimate of how much of the gap in logits it carries."""


@dataclass(frozen=True)
class Gradients:
    """The margin's gradients at each point. Each tensor's positions end at the prompt's last."""

    contrast: Contrast
    seen: dict[Point, list[Tensor]]
    """The activations at which they were taken, by layer."""
    at_heads: Sequence[Float[Tensor, "point head live d_head"]]
    at_mlps: Sequence[Float[Tensor, "point live d_model"]]
    at_output: Float[Tensor, "point live d_model"]

    @classmethod
    @full_float32()
    def of(cls, contrast: Contrast, keep_graph: bool = False) -> "Gradients":
        first = contrast.first.residuals[0, contrast.start :]
        second = contrast.second.residuals[0, contrast.start :]
        shares = (torch.arange(POINTS).to(first)[:, None, None] + 0.5) / POINTS
        live = contrast.live_from(contrast.start)
        rerun = Rerun(contrast.model, contrast.first, live, keep=_KEPT)
        model = contrast.model
        if model.settings.feeds_back:
            rerun.last_only_layer = None
        with torch.no_grad():
            inputs = rerun.with_thoughts(torch.lerp(second, first, shares))
        with torch.enable_grad():
            hidden = model.hidden_from(0, inputs.requires_grad_(), live[None], rerun)
            margin = contrast.margin(model.unembed(hidden[:, -1])).sum()
            if model.settings.feeds_back:
                margin = _with_gradients_through_thoughts(contrast, margin, inputs, hidden, live)
            seen, layers = rerun.seen, len(rerun.seen["mixed"])
            outputs = [*seen["mixed"], *seen["mlp_out"], seen["residual"][-1]]
            *found, at_output = torch.autograd.grad(margin, outputs, retain_graph=keep_graph)
        return cls(contrast, seen, found[:layers], found[layers:], at_output)

    @cached_property
    def scores(self) -> SiteScores:
        first, second = self.contrast.first, self.contrast.second
        layers, heads, length, _ = first.mixed.shape
        scores = first.mixed.new_zeros(layers, heads + 1, length)
        for layer, (at_heads, at_mlp) in enumerate(zip(self.at_heads, self.at_mlps, strict=True)):
            live = slice(-at_mlp.shape[1], None)
            moved = first.mixed[layer, :, live] - second.mixed[layer, :, live]
            scores[layer, :heads, live] = (moved * at_heads.mean(0)).sum(-1)
            moved = first.mlp_outputs[layer, live] - second.mlp_outputs[layer, live]
            scores[layer, heads, live] = (moved * at_mlp.mean(0)).sum(-1)
        return scores.cpu()


def _with_gradients_through_thoughts(
    contrast: Contrast, margin: Tensor, inputs: Stream, hidden: Stream, live: Int[Tensor, " live"]
) -> Tensor:
    """Returns a sum whose gradients are the margin's, also by way of later thoughts.

    The pass was given its thoughts ready-made, so autograd does not know that a state becomes the next
    input. Each round hands the gradient at a thought's input on to the state before it.
    """
    is_thought = contrast.first.is_thought[live[1:], None]
    next_inputs = contrast.model.thought_input(hidden[:, :-1], live[None, 1:]) * is_thought
    total = margin
    for _ in range(int(is_thought.sum())):
        [at_inputs] = torch.autograd.grad(total, inputs, retain_graph=True)
        total = margin + (at_inputs[:, 1:] * next_inputs).sum()
    return total


def ranks_of(scores: SiteScores) -> Int[Tensor, "layer unit pos"]:
    """0 for the site of largest absolute score."""
    order = scores.abs().flatten().argsort(descending=True, stable=True)
    return order.argsort().view_as(scores)


def top_sets(scores: SiteScores, sizes: Sequence[int]) -> SiteSets:
    """The circuit of each size."""
    return ranks_of(scores) < torch.tensor(sizes)[:, None, None, None]


def unit_sets(like: SiteScores) -> SiteSets:
    """Each head and each MLP at all its positions, layer by layer."""
    layers, units, length = like.shape
    each = torch.eye(layers * units, dtype=torch.bool)
    return each.view(-1, layers, units, 1).expand(-1, -1, -1, length)


def _swapping(
    contrast: Contrast, base: Pass, live: Int[Tensor, " live"], chosen: SiteSets
) -> Rerun:
    """Each row's chosen sites take their values from the second prompt."""
    chosen, second, swaps = chosen.to(live.device)[..., live], contrast.second, []
    by_layer = zip(second.mixed[:, :, live], second.mlp_outputs[:, live], strict=True)
    for layer, (mixed, of_mlp) in enumerate(by_layer):
        swaps.append(Intervention("mixed", layer, chosen[:, layer, :-1], mixed))
        swaps.append(Intervention("mlp_out", layer, chosen[:, layer, -1], of_mlp))
    return Rerun(contrast.model, base, live, interventions=swaps)


def _that_matter(contrast: Contrast, sets: SiteSets) -> SiteSets:
    """Without the sites that are equal on both prompts, or that the logits cannot see."""
    sets = sets & (torch.arange(contrast.length) >= contrast.start)
    sets[:, -1] &= contrast.is_read_at_the_top
    return sets


@torch.no_grad()
@full_float32()
def removed(contrast: Contrast, sets: SiteSets) -> Float[Tensor, " row"]:
    """The effect of giving each row's sites their values on the second prompt."""
    first, sets = contrast.first, _that_matter(contrast, sets)
    effects = torch.zeros(len(sets), dtype=first.logits.dtype)
    rows = sets.flatten(1).any(1).nonzero()[:, 0]
    lowest = sets.flatten(2).any(2).int().argmax(1)
    rows = rows[lowest[rows].argsort(stable=True)]
    chunks = rows.split(rows_per_rerun(contrast.length - contrast.start))
    for chunk in if_slow(chunks if len(rows) else (), "patching sites"):
        start = int(sets[chunk].flatten(0, 2).any(0).nonzero()[0])
        joining = [
            first.residuals[depth, start:].expand(count, -1, -1)
            for depth, count in enumerate(lowest[chunk].bincount().tolist())
        ]
        swap = _swapping(contrast, first, contrast.live_from(start), sets[chunk])
        effects[chunk] = contrast.effect(swap.logits(joining))
    return effects


@torch.no_grad()
@full_float32()
def kept_alone(contrast: Contrast, sets: SiteSets) -> Float[Tensor, " row"]:
    """1 less the effect of giving all the other sites their values on the second prompt.

    A position with no kept site then holds the second prompt's stream, so it need not be computed.
    """
    needed = _that_matter(contrast, sets).flatten(0, 2).any(0)
    needed |= contrast.differs | contrast.is_thought | contrast.is_read_at_the_top
    live = needed.nonzero()[:, 0].to(contrast.model.device)
    embeddings = contrast.first.residuals[0, live]
    logits = []
    for chunk in sets.split(rows_per_rerun(len(live))):
        rerun = _swapping(contrast, contrast.second, live, ~chunk)
        logits.append(rerun.logits([embeddings.expand(len(chunk), -1, -1)]))
    return 1 - contrast.effect(torch.cat(logits))
