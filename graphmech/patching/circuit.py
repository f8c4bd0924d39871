"""A circuit: the sites that carry the difference between two prompts, and the proof that they do."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.models import Transcoder
from graphmech.models.precision import full_float32
from graphmech.patching.links import Link, links_among
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients, Site, SiteScores, kept_alone, removed, top_sets

HEADLINE_SIZE = 16
SIZES = (1, 2, 4, 8, HEADLINE_SIZE, 32, 64)
ENOUGH = 0.9
RANKINGS = ("scores", "change", "random", "trace", "trace_change")
_SIZE_SEARCH = (range(1, 17), range(17, 65))
LARGEST_SEARCHED = _SIZE_SEARCH[-1][-1]


class FeatureScore(NamedTuple):
    layer: int
    feature: int
    score: float


class FeatureSplit(NamedTuple):
    """An MLP site's score, by transcoder feature. With the error, the parts sum to it."""

    features: list[FeatureScore]
    """Those that differ between the two prompts, the largest absolute score first."""
    error: float


@dataclass(frozen=True)
class Circuit:
    sites: list[Site]
    """The largest absolute score first."""
    kept_alone: float
    removed: float
    _gradients: Gradients = field(repr=False)
    _transcoder: Transcoder = field(repr=False)

    @classmethod
    def of(cls, gradients: Gradients, transcoder: Transcoder, size: int) -> "Circuit":
        contrast, scores = gradients.contrast, gradients.scores
        if not isinstance(size, int) or not 1 <= size <= scores.numel():
            raise GraphmechError(
                f"there is no circuit of {size} sites; use a whole number from 1 to {scores.numel():,}"
            )
        chosen = top_sets(scores, [size])
        tests = float(kept_alone(contrast, chosen)), float(removed(contrast, chosen))
        return cls(top_sites(scores, size), *tests, gradients, transcoder)

    @cached_property
    def links(self) -> list[Link]:
        return links_among(self._gradients.contrast, self.sites)

    @torch.no_grad()
    @full_float32()
    def features(self, site: Site) -> FeatureSplit:
        if site.head is not None:
            raise GraphmechError(f"{site} is a head, and only an MLP has features; pick one")
        contrast, transcoder = self._gradients.contrast, self._transcoder
        gradient, from_end = self._gradients.at_mlps[site.layer], site.position - contrast.length
        if -from_end > gradient.shape[1]:
            return FeatureSplit([], 0.0)
        direction = gradient[:, from_end].mean(0)
        first, second = (
            transcoder.encode(one.mlp_inputs[:, site.position, None])[:, 0]
            for one in (contrast.first, contrast.second)
        )
        found = []
        for layer in transcoder.writers_of(site.layer):
            scores = (first - second)[layer] * (transcoder.decoder(layer, site.layer) @ direction)
            found += [FeatureScore(layer, *one) for one in enumerate(scores.tolist()) if one[1]]
        moved = contrast.first.mlp_outputs - contrast.second.mlp_outputs
        whole = float(moved[site.layer, site.position] @ direction)
        found.sort(key=lambda feature: -abs(feature.score))
        return FeatureSplit(found, whole - sum(feature.score for feature in found))


def rankings(
    contrast: Contrast, scores: SiteScores, traced: SiteScores | None, rng: random.Random
) -> dict[str, SiteScores]:
    """The scores, and their rivals.

    A trace sees one prompt and patching two, so the trace is also given the size of each change.
    """
    possible = can_carry(contrast)
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    change = contrast.changes.norm(dim=-1).cpu() * possible
    found = {"scores": scores, "change": change}
    found["random"] = torch.rand(scores.shape, generator=generator) * possible
    return found if traced is None else found | {"trace": traced, "trace_change": traced * change}


def curves(
    contrast: Contrast, ranked: Mapping[str, SiteScores], sizes: Sequence[int] = SIZES
) -> dict[str, Float[Tensor, "size 2"]]:
    """For each way to rank the sites: kept alone and removed, at each size."""
    sets = torch.cat([top_sets(scores, sizes) for scores in ranked.values()])
    tests = torch.stack([kept_alone(contrast, sets), removed(contrast, sets)], 1)
    return dict(zip(ranked, tests.split(len(sizes)), strict=True))


def fewest_sites(contrast: Contrast, scores: SiteScores) -> int | None:
    """The smallest circuit that keeps `ENOUGH` alone. None if it is past `LARGEST_SEARCHED`."""
    for sizes in _SIZE_SEARCH:
        enough = (kept_alone(contrast, top_sets(scores, sizes)) >= ENOUGH).nonzero()
        if len(enough):
            return sizes[int(enough[0])]
    return None


def top_sites(scores: SiteScores, count: int) -> list[Site]:
    order = scores.abs().flatten().argsort(descending=True, stable=True)[:count]
    places = torch.ones_like(scores).nonzero()[order].tolist()
    mlp = scores.shape[1] - 1
    return [
        Site(layer, position, None if unit == mlp else unit, float(scores[layer, unit, position]))
        for layer, unit, position in places
    ]


def can_carry(contrast: Contrast) -> Bool[Tensor, "layer unit pos"]:
    """The sites that may differ between the prompts, and that the logits can see."""
    settings = contrast.model.settings
    every = torch.zeros(settings.depth, settings.heads + 1, contrast.length, dtype=torch.bool)
    every[:, :, contrast.start :] = True
    every[-1] &= contrast.is_read_at_the_top
    every[:, -1] &= bool(settings.d_mlp)
    return every
