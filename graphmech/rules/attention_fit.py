"""Measures how well a rule describes its heads' attention.

A rule keeps some of the listed edges, and claims that its heads attend to those. The claim is
compared with the attention that `watching.py` has recorded.
"""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy
from jaxtyping import Float, Int

from graphmech.rules.language import HeadGroup, Rule
from graphmech.rules.step_arrays import EdgeMask
from graphmech.rules.watching import Observations
from graphmech.theories.results import MIN_ATTENTION, MIN_ATTENTION_LIFT

EPSILON = 1e-9
"""Stands in for a divisor of 0."""
_COVERAGE_WEIGHT = 0.3
Attention = Float[numpy.ndarray, "step edge"]


class AttentionShare(NamedTuple):
    """The share of some heads' attention on edges that falls on the edges that their rule keeps."""

    actual: float
    if_uniform: float
    """The same share, if they attended equally to all listed edges."""


class AttentionFit:
    """Compares rules with attention. In each method, `rules` are those that `rule` may depend on."""

    def __init__(self, observations: Observations) -> None:
        self.observations = observations
        self._patterns = cache(self._compute_patterns)

    def similarity(self, rules: tuple[Rule, ...], rule: Rule) -> float:
        """Returns the cosine between the heads' attention and the attention that the rule predicts.

        The prediction takes a head's total attention on edges at a step, and spreads it uniformly
        over the kept edges. If no edge is kept, it spreads it over all of them. A cosine sees little
        but peaks, so a bonus is added for how much more than uniform attention the kept edges get.
        Only the steps that need a search count (see `RoleAttention.needs_search`).
        """
        needs_search = self.observations.attention[rule.role].needs_search
        listed_count = self._listed_count(rule)
        # The parts of the cosine and of the bonus, each summed over all patterns and steps.
        dot_product = 0.0
        actual_squared = predicted_squared = EPSILON
        excess_on_kept = 0.0
        total_attention = EPSILON
        for pattern, kept in self._patterns_with_kept_edges(rules, rule):
            kept_count = kept.sum(1)
            keeps_any = kept_count > 0
            attention = pattern * needs_search[:, None]
            if rule.walks_from:  # once a walk has run out of edges, its heads may look anywhere
                attention = attention * keeps_any[:, None]
            on_edges = attention.sum(1)
            on_kept = (attention * kept).sum(1)

            # The prediction puts one value p on each of n edges, so it need not be built in full.
            # Since n * p is `on_edges`, its squared norm n * p * p is p * `on_edges`.
            predicted_per_edge = on_edges / numpy.where(keeps_any, kept_count, listed_count)
            dot_product += predicted_per_edge @ numpy.where(keeps_any, on_kept, on_edges)
            predicted_squared += predicted_per_edge @ on_edges
            actual_squared += numpy.vdot(attention, attention)

            excess_on_kept += on_kept.sum() - on_edges @ (kept_count / listed_count)
            total_attention += on_edges.sum()
        cosine = dot_product / (actual_squared * predicted_squared) ** 0.5
        return float(cosine + _COVERAGE_WEIGHT * excess_on_kept / total_attention)

    def sums_by_step(self, rules: tuple[Rule, ...], rule: Rule) -> Float[numpy.ndarray, "3 step"]:
        """Returns three sums of the heads' attention, which are 0 where the rule keeps no edge.

        They are the attention on the kept edges, what uniform attention would put on those, and the
        attention on all edges.
        """
        listed_count = self._listed_count(rule)
        sums = numpy.zeros((3, len(listed_count)))
        for attention, kept in self._patterns_with_kept_edges(rules, rule):
            on_kept = (attention * kept).sum(1)
            on_edges = attention.sum(1) * kept.any(1)
            on_kept_if_uniform = on_edges * kept.sum(1) / listed_count
            sums += (on_kept, on_kept_if_uniform, on_edges)
        return sums

    def share_on_kept(self, rules: tuple[Rule, ...], rule: Rule) -> AttentionShare:
        on_kept, on_kept_if_uniform, on_edges = self.sums_by_step(rules, rule).sum(1)
        on_edges = max(on_edges, EPSILON)
        return AttentionShare(float(on_kept / on_edges), float(on_kept_if_uniform / on_edges))

    def passes_attention_test(self, rules: tuple[Rule, ...], rule: Rule) -> bool:
        share = self.share_on_kept(rules, rule)
        return share.actual >= max(MIN_ATTENTION, MIN_ATTENTION_LIFT * share.if_uniform)

    def _listed_count(self, rule: Rule) -> Int[numpy.ndarray, " step"]:
        """Returns how many edges are listed at each step of the rule's role, and at least 1."""
        arrays = self.observations.attention[rule.role].runner.arrays
        return arrays.is_listed.sum(1).clip(1)

    def _patterns_with_kept_edges(
        self, rules: tuple[Rule, ...], rule: Rule
    ) -> list[tuple[Attention, EdgeMask]]:
        """Pairs each of a rule's attention patterns with the edges that the rule keeps at that time."""
        patterns = self._patterns(rule.head_group, bool(rule.walks_from), rule.reads_notes)
        kept_by_loop = self.observations.attention[rule.role].runner.kept_edges(rules, rule)
        if rule.walks_from:
            return list(zip(patterns, kept_by_loop, strict=True))
        [kept] = kept_by_loop
        return [(pattern, kept) for pattern in patterns]

    def _compute_patterns(
        self, group: HeadGroup, is_walk: bool, reads_notes: bool
    ) -> list[Attention]:
        """Returns the attention patterns that a rule of these heads must describe.

        A walk has one for each thought or loop. Any other rule has one for each head.
        """
        recorded = self.observations.attention[group.role]
        if recorded.by_thought is not None:
            layers, heads = zip(*group.heads, strict=True)
            return list(recorded.by_thought[:, layers, heads].sum(1))

        patterns = [recorded.via_list[head] for head in group.heads]
        if reads_notes:
            patterns = [recorded.via_list[head] + recorded.via_notes[head] for head in group.heads]
        if is_walk:
            return patterns

        # A looped head that does not walk is idle in most loops, so its loops count as one head.
        settings = self.observations.model.settings
        loops_by_head = defaultdict[tuple[int, int], list[Attention]](list)
        for head, pattern in zip(group.heads, patterns, strict=True):
            loops_by_head[settings.block_at(head.layer), head.head].append(pattern)
        return [_sharpest_loop(numpy.stack(loops)) for loops in loops_by_head.values()]


def _sharpest_loop(by_loop: Float[numpy.ndarray, "loop step edge"]) -> Attention:
    """Returns, for each step, the attention of the loop in which it is most concentrated."""
    sharpest = numpy.square(by_loop).sum(2).argmax(0)
    return by_loop[sharpest, numpy.arange(len(sharpest))]
