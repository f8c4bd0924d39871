"""Runs rules on many steps at once. It remembers what it has worked out, as a fit asks again and again."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from operator import and_, or_

import numpy
from jaxtyping import Bool

from graphmech.rules.language import FRONTIER, OPPOSITE, TARGET, Answer, Filter, Guard, Rule, needed
from graphmech.rules.states import Ends, Kept, Sets, States
from graphmech.theories.steps import CURRENT


def _gathered(ends: Ends, kept: Kept) -> Sets:
    return numpy.bitwise_or.reduce(ends * kept, 1)


def _only_if_single(sets: Sets) -> Sets:
    """Empties each set of several nodes. Taking 1 from a number clears its lowest bit."""
    has_no_second_bit = sets & (sets - 1) == 0
    return sets * has_no_second_bit


def _most_votes(candidates: Sets, votes: Sequence[Sets]) -> Sets:
    """Does for arrays what `most_votes` does in a printed program."""
    with_at_least = [candidates]
    for vote in (*votes, *map(_only_if_single, votes)):
        raised = [fewer & vote for fewer in with_at_least]
        with_at_least = [candidates, *map(or_, with_at_least[1:], raised), raised[-1]]
    return reduce(lambda fewer, more: numpy.where(more != 0, more, fewer), with_at_least)


class Runner:
    """In each method, `rules` are those that a name or a rule may rest on."""

    def __init__(self, states: States) -> None:
        self.states, self._nothing = states, states.nothing
        self.value = lru_cache(maxsize=1024)(self._value)
        self._made = lru_cache(maxsize=256)(self._make)
        self._kept = lru_cache(maxsize=64)(self._keep)

    def _value(self, rules: tuple[Rule, ...], name: str) -> Sets:
        if behind := needed(rules, [name]):
            return self._made(behind)
        return self.states.values.get(name, self._nothing)

    def kept(self, rules: tuple[Rule, ...], rule: Rule) -> list[Kept]:
        """Returns the edges that a rule keeps, once for each time that it runs."""
        return self._kept(needed(rules, rule.used, readers=[rule]), rule)

    def _keep(self, rules: tuple[Rule, ...], rule: Rule) -> list[Kept]:
        values = {name: self.value(rules, name) for name in rule.used}
        offered = self.states.listed
        if rule.reads_notes:
            fetch = next(filter(rule.reads_from, rules))
            offered = self._fetched(fetch)
        if rule.walks_from:
            return self._walk(rule, offered, values, values[rule.walks_from])
        return [self._kept_in_loop(rule, offered, values, loop=0)]

    def _walk(
        self, walk: Rule, offered: Kept, values: dict[str, Sets | Ends], origin: Sets
    ) -> list[Kept]:
        """Returns the edges that a walk keeps in each loop."""
        reached = frontier = origin
        has_stopped = numpy.zeros(len(offered), bool)
        by_loop = []
        for loop in range(walk.repeats):
            kept = self._kept_in_loop(walk, offered, values | {FRONTIER: frontier}, loop)
            if walk.stops:
                kept[has_stopped] = False
                has_stopped |= self._arriving(walk, kept).any(1)
            frontier = _gathered(values[walk.keeps[0].end], kept) & ~reached
            reached = reached | frontier
            by_loop.append(kept)
        return by_loop

    def _kept_in_loop(
        self, rule: Rule, offered: Kept, values: dict[str, Sets | Ends], loop: int
    ) -> Kept:
        """Returns the edges that pass a rule's filters or, in a steered row, those that it is given."""
        kept = offered.copy()
        for part in rule.filters:
            kept = _filtered(kept, part, values)
        if steering := self.states.steered.get(rule.unit):
            in_this_loop = steering.loops == loop
            kept[steering.rows[in_this_loop]] = steering.edges[in_this_loop]
        return kept

    def _arriving(self, walk: Rule, kept: Kept) -> Kept:
        """Returns those of the kept edges by which a walk comes to the current node."""
        values = self.states.values
        return kept & (values[walk.keeps[0].end] & values[CURRENT][:, None] != 0)

    def _fetched(self, fetch: Rule) -> Kept:
        """Returns the edges that all the nodes of the scratchpad hold together."""
        fetched = self.states.values[TARGET] & self.value((), "scratchpad")[:, None] != 0
        if steering := self.states.steered.get(fetch.unit):
            fetched[steering.rows] = steering.edges
        return fetched

    def _make(self, behind: tuple[Rule, ...]) -> Sets:
        """Returns the one set that the last of these rules keeps."""
        earlier, rule = behind[:-1], behind[-1]
        in_any_loop = reduce(or_, self.kept(earlier, rule))
        if rule.stops:
            far_ends = self.states.values[OPPOSITE[rule.keeps[0].end]]
            return _gathered(far_ends, self._arriving(rule, in_any_loop))
        made = _gathered(self.states.values[rule.keeps[0].end], in_any_loop)
        return made | self.value(earlier, rule.walks_from) if rule.walks_from else made

    def holds(self, rules: tuple[Rule, ...], guard: Guard) -> Bool[numpy.ndarray, " row"]:
        shared = reduce(and_, (self.value(rules, name) for name in guard.sets))
        return (shared != 0) ^ guard.negated

    def answer(self, rules: tuple[Rule, ...], answer: Answer) -> Sets:
        """Returns what an answer says in each row."""
        votes = [self.value(rules, name) for name in answer.votes]
        if answer.among:
            said = reduce(and_, (self.value(rules, name) for name in answer.among))
        else:
            said = reduce(or_, votes, self._nothing)
        for name in answer.but:
            said = said & ~self.value(rules, name)
        if answer.is_vote:
            said = _most_votes(said, votes)
        for word in answer.otherwise:
            said = numpy.where(said != 0, said, self.value(rules, word))
        for guard in reversed(answer.guards):
            said = numpy.where(self.holds(rules, guard), self.value(rules, guard.says), said)
        return said


def _filtered(kept: Kept, part: Filter, values: dict[str, Sets | Ends]) -> Kept:
    meets = ((values[m.end] & values[m.nodes][:, None] != 0) ^ m.negated for m in part.matches)
    passed = kept & reduce(and_ if part.needs_all else or_, meets)
    if part.is_preference:
        return numpy.where(passed.any(1, keepdims=True), passed, kept)
    return passed
