"""What circuits say over many pairs: how much few sites carry, against other ways to rank them."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from statistics import median_low

import torch
from jaxtyping import Float
from torch import Tensor
from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef

from graphmech.measurements.tally import Scalars, Table, defined, mean_of
from graphmech.models import GPT, Transcoder
from graphmech.patching import circuit
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients, SiteScores, ranks_of, removed, unit_sets
from graphmech.tasks import Tokens
from graphmech.tracing import Kind, Logit, attribute

TraceRanker = Callable[[Sequence[tuple[Tokens, int]]], dict[Tokens, SiteScores]]
"""From the steps of one answer, each with its predicted token, to their traces' site influence."""


def trace_ranker(
    model: GPT, transcoder: Transcoder, max_features: int, expand: float
) -> TraceRanker:
    def rank(steps: Sequence[tuple[Tokens, int]]) -> dict[Tokens, SiteScores]:
        # Attention is causal, so one graph with a logit for each step serves them all.
        logits = [Logit(len(prompt) - 1, token) for prompt, token in steps]
        longest = max((prompt for prompt, _ in steps), key=len)
        traced = attribute(model, transcoder, longest, logits, max_features, expand, by_head=True)
        graph = traced.graph
        nodes = zip(steps, graph.nodes.where(Kind.LOGIT).tolist(), strict=True)
        return {prompt: graph.site_influence(n)[..., : len(prompt)] for (prompt, _), n in nodes}

    return rank


class CircuitTests:
    """Every pair is tested at the headline size. Those marked `in_detail` also give the tables."""

    def __init__(self) -> None:
        self.rng = random.Random("sites")
        self.headline: dict[str, list[Float[Tensor, " 2"]]] = defaultdict(list)
        self.curves: dict[str, list[Float[Tensor, "size 2"]]] = defaultdict(list)
        self.sizes: list[float] = []
        self.predictions: list[Float[Tensor, "site 2"]] = []
        self.unit_effects: list[Float[Tensor, "layer unit"]] = []

    def update(self, contrast: Contrast, traced: SiteScores | None, in_detail: bool) -> None:
        scores = Gradients.of(contrast).scores
        ranked = circuit.rankings(contrast, scores, traced, self.rng)
        sizes = circuit.SIZES if in_detail else (circuit.HEADLINE_SIZE,)
        for name, curve in circuit.curves(contrast, ranked, sizes).items():
            self.headline[name].append(curve[sizes.index(circuit.HEADLINE_SIZE)])
            self.curves[name] += [curve] * in_detail
        self.sizes.append(circuit.fewest_sites(contrast, scores) or math.inf)
        if in_detail:
            singles = ranks_of(scores) == torch.arange(circuit.HEADLINE_SIZE)[:, None, None, None]
            effects = removed(contrast, torch.cat([singles, unit_sets(scores)]))
            estimates = (singles * scores).sum((1, 2, 3)) / contrast.gap
            self.predictions.append(torch.stack([estimates, effects[: circuit.HEADLINE_SIZE]], 1))
            self.unit_effects.append(effects[circuit.HEADLINE_SIZE :].view(scores.shape[:2]))

    def figures(self) -> Scalars:
        figures: Scalars = {}
        for (column, test), name in product(enumerate(("kept_alone", "removed")), circuit.RANKINGS):
            effects = (float(both[column]) for both in self.headline[name])
            figures[f"{test}/{name}".removesuffix("/scores")] = mean_of(effects)
        figures["circuit_size"] = defined(median_low(self.sizes)) if self.sizes else None
        figures["traced_pairs"] = len(self.headline["trace"])
        figures["scored_sites"] = circuit.HEADLINE_SIZE * len(self.predictions)
        for name, correlate in (("", pearson_corrcoef), ("rank_", spearman_corrcoef)):
            found = correlate(*torch.cat(self.predictions).T) if self.predictions else math.nan
            figures[f"score_{name}correlation"] = defined(found)
        return figures

    def curve_table(self) -> Table:
        return [
            dict(ranking=name, sites=size, kept_alone=kept, removed=lost, pairs=len(found))
            for name, found in self.curves.items()
            if found
            for size, (kept, lost) in zip(
                circuit.SIZES, torch.stack(found).mean(0).tolist(), strict=True
            )
        ]

    def score_table(self) -> Table:
        """Each top site's score as a share of the gap, beside the effect of patching it alone."""
        sites = (both for found in self.predictions for both in found.tolist())
        return [{"estimate": round(score, 4), "effect": round(real, 4)} for score, real in sites]
