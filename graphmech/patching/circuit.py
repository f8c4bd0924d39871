"""A circuit: the few sites that carry the difference between two prompts, and the tests that they do.

A site is the output of one head or one MLP at one position. `sites.py` scores them all by integrated
gradients, and the circuit of size k is simply the k sites of largest absolute score. A score is only an
estimate, so each circuit is then tested by real patches:

- *Kept alone* asks whether the circuit is sufficient. Every other site is patched from the second
  prompt, and 1 means that the first prompt's margin survives in full.
- *Removed* asks whether it is necessary. Only the circuit's sites are patched, and 1 means that the
  margin goes all the way to the second prompt's.

Those figures mean little if any k sites would do as well. So `rankings` adds baselines, which pick
the sites in other ways, and `curves` runs both tests on each.
"""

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
from graphmech.patching.passes import MLP_UNIT, Contrast
from graphmech.patching.sites import (
    Gradients,
    Site,
    SiteScores,
    can_affect_logits,
    kept_alone,
    removed,
    strongest_first,
    top_sets,
)

HEADLINE_SIZE = 16
"""The size of the circuit that the metrics and pictures show."""
SIZES = (1, 2, 4, 8, HEADLINE_SIZE, 32, 64)
"""The sizes at which a curve is measured."""
MIN_KEPT_ALONE = 0.9
"""A circuit counts as sufficient if it keeps this share of the gap alone."""
RANKINGS = ("scores", "change", "random", "trace", "trace_change")
"""The ways to rank sites, which `rankings` describes."""
LARGEST_SEARCHED = 64
"""The largest circuit that `fewest_sites` tries."""


class FeatureScore(NamedTuple):
    layer: int
    feature: int
    score: float


class FeatureSplit(NamedTuple):
    """An MLP site's score, split into a part for each transcoder feature and an error."""

    features: list[FeatureScore]
    """The features that differ between the two prompts, the largest absolute score first."""
    error: float
    """The part of the score that no feature explains."""


@dataclass(frozen=True)
class Circuit:
    """The top sites for one pair of prompts, with the results of the two tests."""

    sites: list[Site]
    """The sites, the largest absolute score first."""
    kept_alone: float
    """The share of the gap that is left when all other sites are patched."""
    removed: float
    """The share of the gap that is lost when these sites are patched."""
    _gradients: Gradients = field(repr=False)
    _transcoder: Transcoder = field(repr=False)

    @classmethod
    def of(cls, gradients: Gradients, transcoder: Transcoder, size: int) -> "Circuit":
        """Takes the `size` sites of largest absolute score, and tests them."""
        contrast, scores = gradients.contrast, gradients.scores
        if not isinstance(size, int) or not 1 <= size <= scores.numel():
            raise GraphmechError(
                f"there is no circuit of {size} sites; use a whole number from 1 to {scores.numel():,}"
            )
        in_circuit = top_sets(scores, [size])
        return cls(
            sites=top_sites(scores, size),
            kept_alone=float(kept_alone(contrast, in_circuit)),
            removed=float(removed(contrast, in_circuit)),
            _gradients=gradients,
            _transcoder=transcoder,
        )

    @cached_property
    def links(self) -> list[Link]:
        """The direct edges among the sites, the strongest first."""
        return links_among(self._gradients.contrast, self.sites)

    @torch.no_grad()
    @full_float32()
    def features(self, site: Site) -> FeatureSplit:
        """Splits an MLP site's score among the transcoder's features.

        The score is the change in the MLP's output, dotted with a gradient. That output is a sum of
        the features' decoder vectors and an error, so the score is a sum too.
        """
        if site.head is not None:
            raise GraphmechError(f"{site} is a head, and only an MLP has features; pick one")
        gradients, transcoder = self._gradients, self._transcoder
        if not gradients.covers(site):
            return FeatureSplit([], 0.0)  # patching the site has no effect, so its score is 0
        contrast = gradients.contrast
        # The gradient at this site, for each of the inputs that lie between the two prompts.
        site_gradients = gradients.mlp_gradients[site.layer][:, gradients.index_of(site)]
        mean_gradient = site_gradients.mean(0)  # [d_model]

        first_features = transcoder.encode(contrast.first.mlp_inputs[:, site.position, None])
        second_features = transcoder.encode(contrast.second.mlp_inputs[:, site.position, None])
        feature_changes = (first_features - second_features)[:, 0]  # [layer, feature]
        features = []
        # In a cross-layer transcoder, the features of lower layers write to this MLP's output too.
        for layer in transcoder.writers_of(site.layer):
            score_per_activation = transcoder.decoder(layer, site.layer) @ mean_gradient
            scores = feature_changes[layer] * score_per_activation
            for index, score in enumerate(scores.tolist()):
                if score != 0:
                    features.append(FeatureScore(layer, index, score))
        features.sort(key=lambda feature: -abs(feature.score))

        output_changes = contrast.first.mlp_outputs - contrast.second.mlp_outputs
        site_score = float(output_changes[site.layer, site.position] @ mean_gradient)
        return FeatureSplit(features, site_score - sum(feature.score for feature in features))


def top_sites(scores: SiteScores, count: int) -> list[Site]:
    """Returns the `count` sites of largest absolute score, the largest first."""
    all_indices = torch.ones_like(scores).nonzero()  # each site's layer, unit and position
    head_count = scores.shape[1] - 1
    sites = []
    for layer, unit, position in all_indices[strongest_first(scores)[:count]].tolist():
        head = unit if unit < head_count else None
        sites.append(Site(layer, position, head, float(scores[layer, unit, position])))
    return sites


def rankings(
    contrast: Contrast, scores: SiteScores, traced: SiteScores | None, rng: random.Random
) -> dict[str, SiteScores]:
    """Returns our ranking of the sites and its baselines, each as a number for every site.

    - `scores` are the integrated gradients.
    - `change` is how far the site's output differs between the prompts, which needs no gradient.
    - `random` is a random order of the sites that could matter.
    - `trace` is `traced`, the site's influence in the attribution graph, if that is given.
    - `trace_change` is that influence times the change. An attribution graph sees only the first
      prompt and patching sees both, so this is the fairer comparison.
    """
    is_candidate = _candidate_sites(contrast)
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    change = contrast.changes.norm(dim=-1).cpu() * is_candidate
    by_name = {
        "scores": scores,
        "change": change,
        "random": torch.rand(scores.shape, generator=generator) * is_candidate,
    }
    if traced is not None:
        by_name["trace"] = traced
        by_name["trace_change"] = traced * change
    return by_name


def _candidate_sites(contrast: Contrast) -> Bool[Tensor, "layer unit pos"]:
    """Marks the sites that a baseline may pick, so that it wastes no pick on one that cannot matter."""
    is_candidate = can_affect_logits(contrast)
    if not contrast.model.settings.d_mlp:
        is_candidate[:, MLP_UNIT] = False
    return is_candidate


def curves(
    contrast: Contrast, ranked: Mapping[str, SiteScores], sizes: Sequence[int] = SIZES
) -> dict[str, Float[Tensor, "size 2"]]:
    """Tests each ranking's circuit of each size. The two columns are kept alone and removed."""
    circuits = torch.cat([top_sets(scores, sizes) for scores in ranked.values()])
    results = torch.stack([kept_alone(contrast, circuits), removed(contrast, circuits)], 1)
    return dict(zip(ranked, results.split(len(sizes)), strict=True))


def fewest_sites(contrast: Contrast, scores: SiteScores) -> int | None:
    """Returns the size of the smallest circuit that keeps `MIN_KEPT_ALONE`, or None if none tried does."""
    # The small sizes are tried by themselves first, since they are cheap and often suffice.
    small_sizes = range(1, HEADLINE_SIZE + 1)
    large_sizes = range(HEADLINE_SIZE + 1, LARGEST_SEARCHED + 1)
    for sizes in (small_sizes, large_sizes):
        is_enough = kept_alone(contrast, top_sets(scores, sizes)) >= MIN_KEPT_ALONE
        if is_enough.any():
            return sizes[int(is_enough.nonzero()[0])]
    return None
