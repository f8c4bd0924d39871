"""Runs rules on many steps at once, for the fit. Sets of nodes are bitmasks, as in `step_arrays.py`.

It says what the printed text of the same rules would say, and a test holds it to that.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from operator import and_, or_

import numpy

from graphmech.rules.language import (
    ALL_NOTES,
    FRONTIER,
    OPPOSITE,
    TARGET,
    Answer,
    Filter,
    Guard,
    Rule,
    rules_needed_for,
)
from graphmech.rules.step_arrays import EdgeEnds, EdgeMask, NodeSets, RowMask, StepArrays
from graphmech.theories.steps import CURRENT

_Values = dict[str, NodeSets | EdgeEnds]
"""The value of each name that a rule reads."""


class Runner:
    """Evaluates names, rules and answers. In each method, `rules` are those that they may depend on."""

    def __init__(self, arrays: StepArrays) -> None:
        self.arrays = arrays
        self._empty_sets = arrays.empty_sets()
        # A fit runs thousands of programs that share most of their rules. The last two caches are
        # keyed by only the rules that are needed, so a change to any other rule still hits them.
        self.value = lru_cache(maxsize=1024)(self._compute_value)
        self._last_set = lru_cache(maxsize=256)(self._compute_last_set)
        self._kept_edges = lru_cache(maxsize=64)(self._compute_kept_edges)

    def predict(self, rules: tuple[Rule, ...], answer: Answer) -> NodeSets:
        """Returns the nodes and keywords that an answer says in each row."""
        votes = [self.value(rules, name) for name in answer.votes]
        if answer.among:
            predicted = reduce(and_, (self.value(rules, name) for name in answer.among))
        else:
            predicted = reduce(or_, votes, self._empty_sets)
        for name in answer.but:
            predicted = predicted & ~self.value(rules, name)
        if answer.is_vote:
            predicted = _most_votes(predicted, votes)
        for keyword in answer.otherwise:
            predicted = numpy.where(predicted != 0, predicted, self.value(rules, keyword))
        # The first guard is applied last, so that it overrides the others.
        for guard in reversed(answer.guards):
            fires = self.guard_fires(rules, guard)
            predicted = numpy.where(fires, self.value(rules, guard.says), predicted)
        return predicted

    def guard_fires(self, rules: tuple[Rule, ...], guard: Guard) -> RowMask:
        overlaps = self.overlap(rules, guard.sets)
        return ~overlaps if guard.negated else overlaps

    def overlap(self, rules: tuple[Rule, ...], names: Sequence[str]) -> RowMask:
        """Marks the rows in which some node is in all of these sets."""
        return reduce(and_, (self.value(rules, name) for name in names)) != 0

    def kept_edges(self, rules: tuple[Rule, ...], rule: Rule) -> list[EdgeMask]:
        """Returns the edges that a rule keeps: one mask for each loop of a walk, or else just one."""
        return self._kept_edges(rules_needed_for(rules, rule.used_names, readers=[rule]), rule)

    def _compute_value(self, rules: tuple[Rule, ...], name: str) -> NodeSets:
        """Returns the set that a name stands for, whether a rule makes it or the prompt gives it."""
        if needed := rules_needed_for(rules, [name]):
            return self._last_set(needed)
        return self.arrays.values.get(name, self._empty_sets)

    def _compute_last_set(self, rules: tuple[Rule, ...]) -> NodeSets:
        """Returns the set that the last of these rules makes.

        They come from `rules_needed_for`, which has trimmed the last to the one set that was asked for.
        """
        earlier_rules, rule = rules[:-1], rules[-1]
        end = rule.keeps[0].end
        kept = reduce(or_, self.kept_edges(earlier_rules, rule))
        if rule.stops:
            far_ends = self.arrays.values[OPPOSITE[end]]
            return _union_of_ends(far_ends, self._edges_reaching_current(rule, kept))
        nodes = _union_of_ends(self.arrays.values[end], kept)
        if rule.walks_from:
            return nodes | self.value(earlier_rules, rule.walks_from)
        return nodes

    def _compute_kept_edges(self, rules: tuple[Rule, ...], rule: Rule) -> list[EdgeMask]:
        values = {name: self.value(rules, name) for name in rule.used_names}
        candidates = self.arrays.is_listed
        if rule.reads_notes:
            fetch = next(other for other in rules if rule.reads_from(other))
            candidates = self._fetched_edges(fetch)
        if rule.walks_from:
            return self._run_walk(rule, candidates, values, origin=values[rule.walks_from])
        return [self._run_once(rule, candidates, values, loop=0)]

    def _run_walk(
        self, walk: Rule, candidates: EdgeMask, values: _Values, origin: NodeSets
    ) -> list[EdgeMask]:
        """Runs a breadth-first search, and returns the edges that it keeps in each loop."""
        reached = frontier = origin
        has_stopped = numpy.zeros(len(candidates), bool)
        kept_by_loop = []
        for loop in range(walk.repeats):
            kept = self._run_once(walk, candidates, values | {FRONTIER: frontier}, loop)
            if walk.stops:
                kept[has_stopped] = False
                has_stopped |= self._edges_reaching_current(walk, kept).any(1)
            frontier = _union_of_ends(values[walk.keeps[0].end], kept) & ~reached
            reached = reached | frontier
            kept_by_loop.append(kept)
        return kept_by_loop

    def _run_once(self, rule: Rule, candidates: EdgeMask, values: _Values, loop: int) -> EdgeMask:
        """Returns the edges that pass a rule's filters or, in a steered row, those that it is steered to."""
        kept = candidates.copy()
        for filter_ in rule.filters:
            kept = _apply_filter(filter_, kept, values)
        if steered := self.arrays.steered.get(rule.head_group):
            in_this_loop = steered.loops == loop
            kept[steered.rows[in_this_loop]] = steered.edges[in_this_loop]
        return kept

    def _edges_reaching_current(self, walk: Rule, kept: EdgeMask) -> EdgeMask:
        """Returns those of the kept edges by which a walk comes to the current node."""
        values = self.arrays.values
        return kept & _ends_among(values[walk.keeps[0].end], values[CURRENT])

    def _fetched_edges(self, fetch: Rule) -> EdgeMask:
        """Returns the edges that a fetch has copied into any node of the scratchpad."""
        fetched = _ends_among(self.arrays.values[TARGET], self.value((), ALL_NOTES))
        if steered := self.arrays.steered.get(fetch.head_group):
            fetched[steered.rows] = steered.edges
        return fetched


def _ends_among(ends: EdgeEnds, nodes: NodeSets) -> EdgeMask:
    """Marks the edges whose end is among its row's nodes."""
    return (ends & nodes[:, None]) != 0


def _union_of_ends(ends: EdgeEnds, kept: EdgeMask) -> NodeSets:
    """Returns, for each row, the set of the ends of its kept edges."""
    return numpy.bitwise_or.reduce(ends * kept, 1)


def _apply_filter(filter_: Filter, kept: EdgeMask, values: _Values) -> EdgeMask:
    meets_match = []
    for match in filter_.matches:
        is_among = _ends_among(values[match.end], values[match.nodes])
        meets_match.append(~is_among if match.negated else is_among)
    passed = kept & reduce(and_ if filter_.needs_all else or_, meets_match)
    if filter_.is_preference:
        return numpy.where(passed.any(1, keepdims=True), passed, kept)
    return passed


def _only_if_single(sets: NodeSets) -> NodeSets:
    """Returns the sets of one node as they are, and the others as empty."""
    without_lowest_bit = sets & (sets - 1)
    return sets * (without_lowest_bit == 0)


def _most_votes(candidates: NodeSets, votes: Sequence[NodeSets]) -> NodeSets:
    """Returns the candidates that are in most of the voting sets. A set of one node votes twice.

    With the candidates {2, 5, 7} and the votes {2, 5} and {5, 7}, that is {5}.
    """
    # A bitmask cannot hold counts. So at_least[n] is the set of the candidates with n votes or more.
    at_least = [candidates]
    for vote in (*votes, *map(_only_if_single, votes)):
        at_least.append(at_least[-1] & vote)
        for count in reversed(range(1, len(at_least) - 1)):
            at_least[count] = at_least[count] | (at_least[count - 1] & vote)
    winners = candidates
    for with_more_votes in at_least[1:]:
        winners = numpy.where(with_more_votes != 0, with_more_votes, winners)
    return winners
