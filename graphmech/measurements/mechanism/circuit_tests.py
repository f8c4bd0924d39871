"""How much of an edit's effect do a few sites carry, and which way to rank the sites finds them best?

A *unit* is one head or one MLP, and a *site* is a unit's output at one position. A *circuit* is the
top sites of some ranking. It gets two tests, each of which is a real forward pass:

- `kept_alone` (sufficiency) is the share of the effect that is left when all other sites are patched.
- `removed` (necessity) is the effect of patching only the circuit's sites.

The main ranking, "scores", is by integrated gradients. Its baselines rank by how much a site changes,
at random, and by a site's influence in a *trace*, which is an attribution graph.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median_low

import torch
from jaxtyping import Float
from torch import Tensor
from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef

from graphmech.measurements.tally import Scalars, Table, defined, mean_of
from graphmech.models import GPT, Transcoder
from graphmech.patching import circuit
from graphmech.patching.circuit import HEADLINE_SIZE
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients, SiteScores, ranks_of, removed, unit_sets
from graphmech.tasks import Tokens
from graphmech.tracing import Kind, Logit, attribute

TraceRanker = Callable[[Sequence[tuple[Tokens, int]]], dict[Tokens, SiteScores]]
"""Takes the steps of one answer, each as its prompt and its predicted token. It returns, for each of
those prompts, every site's influence on that token."""

_TESTS = ("kept_alone", "removed")
"""The order of the two tests along a tensor's `test` axis."""


def trace_ranker(
    model: GPT, transcoder: Transcoder, max_features: int, expand: float
) -> TraceRanker:
    """Returns a function that scores sites by their influence in an attribution graph."""

    def rank(steps: Sequence[tuple[Tokens, int]]) -> dict[Tokens, SiteScores]:
        # Attention is causal, so one graph with a logit for each step serves them all.
        prompts = [prompt for prompt, _ in steps]
        logits = [Logit(len(prompt) - 1, token) for prompt, token in steps]
        longest = max(prompts, key=len)
        trace = attribute(model, transcoder, longest, logits, max_features, expand, by_head=True)
        logit_nodes = trace.graph.nodes.where(Kind.LOGIT).tolist()
        return {
            prompt: trace.graph.site_influence(node)[..., : len(prompt)]
            for prompt, node in zip(prompts, logit_nodes, strict=True)
        }

    return rank


class CircuitTests:
    """Tests the circuits of one pair after another, and sums up the results.

    Every pair is tested with circuits of `HEADLINE_SIZE` sites. A pair that is tested `in_detail` also
    gets the other sizes, and patches of single sites and of whole units. Each list has one entry for
    each pair that was so tested.
    """

    def __init__(self) -> None:
        self.rng = random.Random("sites")
        self.at_headline_size: dict[str, list[Float[Tensor, " test"]]] = defaultdict(list)
        """By ranking."""
        self.circuit_sizes: list[float] = []
        """The fewest sites that are enough alone, or infinity if no size that was tried is."""

        # Only the pairs that are tested in detail add to the rest.
        self.curves: dict[str, list[Float[Tensor, "size test"]]] = defaultdict(list)
        """By ranking."""
        self.single_sites: list[Float[Tensor, "site 2"]] = []
        """For each top site, the effect that its score predicts and the effect of patching it alone."""
        self.unit_effects: list[Float[Tensor, "layer unit"]] = []
        """The effect of patching a unit at every position."""

    def update(self, contrast: Contrast, trace_scores: SiteScores | None, in_detail: bool) -> None:
        """Tests one pair, whose two forward passes are in `contrast`."""
        scores = Gradients.of(contrast).scores
        rankings = circuit.rankings(contrast, scores, trace_scores, self.rng)
        sizes = circuit.SIZES if in_detail else (HEADLINE_SIZE,)
        for ranking, curve in circuit.curves(contrast, rankings, sizes).items():
            self.at_headline_size[ranking].append(curve[sizes.index(HEADLINE_SIZE)])
            if in_detail:
                self.curves[ranking].append(curve)
        self.circuit_sizes.append(circuit.fewest_sites(contrast, scores) or math.inf)
        if in_detail:
            self._patch_single_sites_and_units(contrast, scores)

    def _patch_single_sites_and_units(self, contrast: Contrast, scores: SiteScores) -> None:
        # Mask n, over [layer, unit, pos], marks only the site of rank n.
        ranks = ranks_of(scores)
        site_masks = torch.stack([ranks == rank for rank in range(HEADLINE_SIZE)])
        unit_masks = unit_sets(scores)
        effects = removed(contrast, torch.cat([site_masks, unit_masks]))  # one call batches both
        site_effects, unit_effects = effects.split([len(site_masks), len(unit_masks)])
        predicted_effects = (site_masks * scores).sum((1, 2, 3)) / contrast.gap
        self.single_sites.append(torch.stack([predicted_effects, site_effects], 1))
        self.unit_effects.append(unit_effects.view(scores.shape[:2]))

    def metrics(self) -> Scalars:
        """Returns the means over pairs, such as `kept_alone` and its baseline `kept_alone/random`."""
        metrics: Scalars = {}
        for column, test in enumerate(_TESTS):
            for ranking in circuit.RANKINGS:
                name = test if ranking == "scores" else f"{test}/{ranking}"
                results = self.at_headline_size[ranking]
                metrics[name] = mean_of(float(result[column]) for result in results)
        sizes = self.circuit_sizes
        metrics["circuit_size"] = defined(median_low(sizes)) if sizes else None
        metrics["traced_pairs"] = len(self.at_headline_size["trace"])
        metrics["scored_sites"] = HEADLINE_SIZE * len(self.single_sites)
        return metrics | self._score_correlations()

    def _score_correlations(self) -> Scalars:
        """Returns how well the top sites' scores predict the effects of patching them one at a time."""
        if not self.single_sites:
            return {"score_correlation": None, "score_rank_correlation": None}
        predicted, exact = torch.cat(self.single_sites).T
        return {
            "score_correlation": defined(pearson_corrcoef(predicted, exact)),
            "score_rank_correlation": defined(spearman_corrcoef(predicted, exact)),
        }

    def curve_table(self) -> Table:
        """Returns the mean of both tests, for each ranking and each size of circuit."""
        rows = []
        for ranking, curves in self.curves.items():
            mean_curve = torch.stack(curves).mean(0).tolist()
            for size, (if_kept_alone, if_removed) in zip(circuit.SIZES, mean_curve, strict=True):
                rows.append(
                    {
                        "ranking": ranking,
                        "sites": size,
                        "kept_alone": if_kept_alone,
                        "removed": if_removed,
                        "pairs": len(curves),
                    }
                )
        return rows

    def score_table(self) -> Table:
        """Returns the effect that each top site's score predicts, beside that of patching it alone."""
        return [
            {"estimate": round(predicted, 4), "effect": round(exact, 4)}
            for sites in self.single_sites
            for predicted, exact in sites.tolist()
        ]
