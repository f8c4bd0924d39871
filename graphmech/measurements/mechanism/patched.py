"""Patches the minimal pairs that a model follows, and gathers what that shows.

The model follows a pair if it gets both of its prompts right. `patch_pairs` gives each such pair a
hand-off map and the tests of its circuits, and `Patched` turns those into metrics and tables.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from graphmech.measurements.findings import MIN_CASES
from graphmech.measurements.mechanism.circuit_tests import CircuitTests, TraceRanker
from graphmech.measurements.mechanism.handoff_metrics import (
    merge_metrics,
    read_layer_metrics,
    usual_evidence_size,
)
from graphmech.measurements.mechanism.handoff_tables import handoff_table, layer_table, parts_table
from graphmech.measurements.mechanism.handoffs import Handoff
from graphmech.measurements.tally import Scalars, Table, mean_of, ratio
from graphmech.models import Reasoner
from graphmech.patching.ablation import mean_ablations
from graphmech.patching.pairs import Pair, PairSet, followed
from graphmech.patching.passes import Contrast
from graphmech.tasks import Example, Tokens

MIN_FOLLOWED_SHARE = 0.25
"""A count is not enough: given many pairs, even a model that guesses follows any number of them."""
_TRACE_EVERY = 2
"""A trace costs more than patching all of an answer's pairs, so only one answer in so many gets one."""
_DETAILED_PAIRS = 48
"""About so many pairs get the costly tests that only the tables need."""
_ABLATION_EXAMPLES = 32


@dataclass(frozen=True)
class Patched:
    """What patching found on a set of pairs. If too few were followed, none was patched."""

    reasoner: Reasoner
    tried: PairSet
    followed: list[Pair]
    handoffs: list[Handoff]
    circuits: CircuitTests

    def figures(self, edges_left: int | None = None) -> Scalars:
        """Returns all the `mechanism/*` metrics.

        Read layers are for the steps with `edges_left` edges of evidence, or else the usual number.
        """
        pairs = self.followed if self.handoffs else self.tried.pairs
        evidence_size = edges_left or usual_evidence_size(pairs)
        metrics = self._pair_counts()
        metrics |= merge_metrics(self.handoffs)
        metrics |= read_layer_metrics(self.reasoner.task, self.handoffs, evidence_size)
        metrics |= self.circuits.metrics()
        return {f"mechanism/{name}": value for name, value in metrics.items()}

    def _pair_counts(self) -> Scalars:
        """Returns how many pairs there were, and how many of them the model followed.

        Pairs whose new edge is not in the world are also counted apart, since a model that recalls
        the world may refuse them.
        """
        tried_count = len(self.tried.pairs)
        followed_count = len(self.followed)
        tried_in_world = sum(pair.in_world for pair in self.tried.pairs)
        followed_in_world = sum(pair.in_world for pair in self.followed)
        tried_outside = tried_count - tried_in_world
        followed_outside = followed_count - followed_in_world
        return {
            "steps": self.tried.steps,
            "paired_steps": ratio(self.tried.paired_steps, self.tried.steps),
            "pairs": tried_count,
            "followed": ratio(followed_count, tried_count),
            "followed_pairs": followed_count,
            "pairs/outside_world": tried_outside,
            "followed/outside_world": ratio(followed_outside, tried_outside),
            "followed/in_world": ratio(followed_in_world, tried_in_world),
        }

    def tables(self, references: Sequence[Example]) -> dict[str, Table]:
        """Returns all the tables. Heads are ablated on `references`, even if no pair was patched."""
        task = self.reasoner.task
        return {
            "mechanism_handoff": handoff_table(self.handoffs),
            "mechanism_layers": layer_table(task, self.handoffs),
            "mechanism_parts": parts_table(task, self.handoffs),
            "mechanism_curves": self.circuits.curve_table(),
            "mechanism_scores": self.circuits.score_table(),
            "heads": self._head_table(references[:_ABLATION_EXAMPLES]),
        }

    def _head_table(self, references: Sequence[Example]) -> Table:
        """Returns what each head and MLP costs under mean ablation, and the effect of patching it."""
        ablations = mean_ablations(self.reasoner, references)
        if ablations is None:
            return []
        settings = self.reasoner.model.settings
        # A layer's units are its heads and then its MLP, if it has one.
        units = settings.heads + 1 if settings.d_mlp else settings.heads
        effects_by_pair = self.circuits.unit_effects
        rows = []
        for layer, losses in enumerate(ablations.losses.tolist()):
            for unit in range(units):
                patch_effect = mean_of(float(effects[layer, unit]) for effects in effects_by_pair)
                rows.append(
                    {
                        "layer": layer + 1,
                        "head": unit + 1 if unit < settings.heads else None,
                        "ablation_loss": losses[unit],
                        "intact": ablations.intact,
                        "steps": ablations.steps,
                        "patch_effect": patch_effect,
                        "pairs": len(effects_by_pair),
                    }
                )
        return rows


def is_explainable(followed_count: float, tried_count: float) -> bool:
    """Tells whether the model follows enough pairs for patching to say anything about it."""
    return followed_count >= max(MIN_CASES, MIN_FOLLOWED_SHARE * tried_count)


@torch.no_grad()
def patch_pairs(
    reasoner: Reasoner, tried: PairSet, rank: TraceRanker | None = None, in_detail: bool = True
) -> Patched:
    """Patches every pair that the model follows, unless there are too few.

    Two costly things are done only for a sample. One answer in `_TRACE_EVERY` is traced, if there is
    a `rank` function. And with `in_detail`, evenly spaced pairs of those same answers get the further
    tests that the tables need.
    """
    followed_pairs = followed(reasoner, tried.pairs)
    handoffs: list[Handoff] = []
    circuits = CircuitTests()
    if not is_explainable(len(followed_pairs), len(tried.pairs)):
        return Patched(reasoner, tried, followed_pairs, handoffs, circuits)

    top_token = reasoner.top_tokens([pair.first.example.tokens for pair in followed_pairs])
    detail_every = max(1, len(followed_pairs) // (_TRACE_EVERY * _DETAILED_PAIRS))
    for answer_index, pairs_by_step in enumerate(_by_answer_and_step(tried, followed_pairs)):
        is_sampled = answer_index % _TRACE_EVERY == 0
        trace_scores = {}
        if rank and is_sampled:
            trace_scores = rank([(prompt, top_token[prompt]) for prompt in pairs_by_step])
        for prompt, pairs in pairs_by_step.items():
            # The pairs of one step share their first prompt, which is run only once.
            edited_prompts = [pair.second.example.tokens for pair in pairs]
            contrasts = Contrast.against_each(reasoner.model, prompt, edited_prompts)
            for pair, contrast in zip(pairs, contrasts, strict=True):
                is_detailed = in_detail and is_sampled and len(handoffs) % detail_every == 0
                circuits.update(contrast, trace_scores.get(prompt), is_detailed)
                handoffs.append(Handoff.of(reasoner.task, pair, contrast))
    return Patched(reasoner, tried, followed_pairs, handoffs, circuits)


def _by_answer_and_step(
    tried: PairSet, followed_pairs: Sequence[Pair]
) -> Iterator[dict[Tokens, list[Pair]]]:
    """Yields the followed pairs of each answer that has some, grouped by their unedited prompt."""
    followed_ids = {id(pair) for pair in followed_pairs}  # hashing whole pairs would be slow
    for pairs in tried.by_answer:
        pairs_by_step = defaultdict(list)
        for pair in pairs:
            if id(pair) in followed_ids:
                pairs_by_step[pair.first.example.tokens].append(pair)
        if pairs_by_step:
            yield pairs_by_step
