"""The second stage of the fit: a first rule for each head that looks at edges, from its attention alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import inf
from typing import NamedTuple

from graphmech.rules.language import (
    EITHER,
    ENDS,
    FRONTIER,
    OPPOSITE,
    SOURCE,
    TARGET,
    Filter,
    Keep,
    Match,
    Rule,
    Unit,
)
from graphmech.rules.watching import Watched
from graphmech.tasks import Role
from graphmech.tasks.roles import thought_role
from graphmech.theories.results import LEAST_LIFT
from graphmech.theories.steps import CURRENT, argument_name

_MATCH_PRICE = 0.015
"""In likeness."""
_MOST_MATCHES = 4


class Style(NamedTuple):
    """One way to draft rules."""

    merges_freely: bool
    """Whether heads join an earlier rule that describes them well enough, or only one that does so best."""
    most_matches: int
    walks_stop: bool = False
    """Whether a walk ends at the current node and itself gives the way on, with no second head."""


STYLES = (
    Style(True, _MOST_MATCHES),
    Style(False, _MOST_MATCHES),
    Style(False, 1),
    Style(True, _MOST_MATCHES, walks_stop=True),
)


class Offer:
    """Knows what a rule or an answer may use: what the prompt has shown, and what lower layers have made."""

    def __init__(self, watched: Watched) -> None:
        self.states = watched.states
        self.roles = list(dict.fromkeys(t.role for one in watched.passages for t in one.tokens))
        """In the order in which they first appear."""
        self.ends = (
            [SOURCE, TARGET] if self.states.task.graphs.directed else [SOURCE, TARGET, EITHER]
        )
        self._rows = {role: self.states.rows_of(role) for role in self.roles}

    def given(self, role: Role, always: bool = True) -> list[str]:
        """`always` leaves out a node that is at times unknown, which can be matched but not said."""
        if role.kind == "thinking":
            role = thought_role(1)
        states, rows = self.states, self._rows[role]
        if not len(rows):  # a token within the prompt knows only the nodes before it
            shown = self.roles[: self.roles.index(role) + 1]
            names = (argument_name(states.task, one) for one in shown if one.kind == "node")
            return [name for name in dict.fromkeys(names) if name in states.given]
        known = []
        for name in states.given:
            is_there = states.values[name][rows] != 0
            if is_there.all() if always and name in states.singles else is_there.any():
                known.append(name)
        return sorted(known, key=lambda name: name != CURRENT)  # the first wins a tie

    def made(self, rules: Sequence[Rule], role: Role, layer: float = inf) -> list[str]:
        """Returns the sets that rules below this layer make, at the same token or at one of the query."""
        return [
            keep.name
            for rule in rules
            if self._is_made_in_time(rule, role, layer)
            for keep in rule.keeps
        ]

    def _is_made_in_time(self, rule: Rule, role: Role, layer: float) -> bool:
        if rule.thinks:  # thoughts are inputs, so every layer of the answer can read them
            return role.segment in ("scratchpad", "answer")
        is_earlier = self.roles.index(rule.role) < self.roles.index(role)
        is_in_the_prompt = rule.role.segment in ("query", "thoughts")
        is_seen = rule.role == role or (is_in_the_prompt and is_earlier)
        return is_seen and rule.heads[0].layer < layer

    def matches(self, rules: Sequence[Rule], rule: Rule) -> list[Match]:
        nodes = self.given(rule.role, always=False) + self.made(
            rules, rule.role, rule.heads[-1].layer
        )
        # Both ends of a directed edge may be said, but matching them together would blur its direction.
        blurred = {
            keep.name for other in rules for keep in other.keeps if keep.end not in self.ends
        }
        nodes = [name for name in nodes if name not in blurred]
        return [Match(*parts) for parts in product(self.ends, nodes, (False, True))]


def size_of(rule: Rule) -> float:
    """Returns a rule's length in matches. A negation or a preference takes a little longer to read."""
    preferences = sum(part.is_preference for part in rule.filters)
    return sum(1 + match.negated / 2 for match in rule.matches) + preferences / 10


def variations(rule: Rule, matches: Sequence[Match]) -> list[Rule]:
    """Returns the rules that are one change away. A rule must start by asking for some edges."""

    def asks(first: Filter) -> bool:
        return not (first.is_preference or first.matches[0].negated)

    others = _changed(rule, matches)
    if rule.reads_notes:  # the fetched edges are a choice already
        return list(others)
    return [other for other in others if other.filters and asks(other.filters[0])]


def _changed(rule: Rule, matches: Sequence[Match]) -> Iterator[Rule]:
    def with_filters(*filters: Filter) -> Rule:
        return replace(rule, filters=tuple(sorted(filters, key=lambda part: part.is_preference)))

    filters, own = rule.filters, tuple(rule.matches)
    if any(part.needs_all for part in filters):
        for first, second in (own, own[::-1]):
            yield with_filters(Filter((first,)))
            yield with_filters(Filter((first,)), Filter((second,), is_preference=True))
        return
    if len(own) == 2 and not any(match.negated for match in own):
        # A head that adds two scores looks where both hold, and failing that where either does.
        yield with_filters(Filter(own), Filter(own, is_preference=True, needs_all=True))
    yield from map(rule.without, own)
    unused = [match for match in matches if match not in own]
    may_grow = len(own) < _MOST_MATCHES
    for match in unused if may_grow else ():
        yield with_filters(*filters, Filter((match,)))
        yield with_filters(*filters, Filter((match,), is_preference=True))
        yield with_filters(Filter((match,), is_preference=True), *filters)
        yield with_filters(Filter((match,)), *(replace(f, is_preference=True) for f in filters))
    for place, part in enumerate(filters):
        before, after = filters[:place], filters[place + 1 :]
        yield with_filters(*before, replace(part, is_preference=not part.is_preference), *after)
        if part.is_preference and before:
            yield with_filters(part, *before, *after)
        for match in unused:
            if may_grow and not match.negated:
                yield with_filters(*before, replace(part, matches=(*part.matches, match)), *after)
            for old in part.matches:
                exchanged = tuple(match if other == old else other for other in part.matches)
                yield with_filters(*before, replace(part, matches=exchanged), *after)


class Drafter:
    def __init__(self, watched: Watched) -> None:
        self.watched, self.offer = watched, Offer(watched)

    def worth(self, rules: tuple[Rule, ...], rule: Rule) -> float:
        """Of two conditions that fit as well, the plainer one wins.

        That is one that needs no earlier rule, or else a rule at the same tokens.
        """
        makers = [other for other in rules for keep in other.keeps if keep.name in rule.used]
        detours = len(makers) + sum(other.role != rule.role for other in makers)
        return self.watched.likeness(rules, rule) - _MATCH_PRICE * (size_of(rule) + detours / 3)

    def _best(self, rules: tuple[Rule, ...], rule: Rule, most_matches: int = _MOST_MATCHES) -> Rule:
        """Changes a rule in one place at a time, for as long as that fits its heads' attention better."""
        matches = self.offer.matches(rules, rule)
        while True:
            short = (
                other for other in variations(rule, matches) if len(other.matches) <= most_matches
            )
            best = max([rule, *short], key=partial(self.worth, rules))
            if best is rule:
                return rule
            rule = best

    def draft(self, units: Sequence[Unit], style: Style) -> tuple[Rule, ...]:
        """Returns rules for the units. Each keeps all ends of its edges, under provisional names.

        Walks come first, since a head that runs in the same loops can use what they have reached.
        """
        in_thoughts = self._walk_in_thoughts([unit for unit in units if unit.thinks], len(units))
        units = [unit for unit in units if not unit.thinks]
        walks = {unit: self._walk(unit, number) for number, unit in enumerate(units)}
        rules = tuple(walk for walk in (in_thoughts, *walks.values()) if walk)
        if style.walks_stop:
            rules = tuple(replace(walk, stops=self._may_stop(walk)) for walk in rules)
        for unit in (unit for unit in units if not walks[unit]):
            rule = self._best(
                rules, self._blank(rules, self.watched.at_edges(unit)), style.most_matches
            )
            if rule.filters or rule.reads_notes:
                rule = self._in_working_loops(rules, rule)
                is_read_later = any(map(partial(self._may_read, rule), units))
                if not (rule.looks_into_the_note and is_read_later):
                    keeps = (Keep(f"{end}_{len(rules)}", end) for end in self._telling_ends(rule))
                    rule = replace(rule, keeps=tuple(keeps))
                rules = self._added(rules, rule, style.merges_freely)
        return tuple(cut_to_feed(rule, rules) for rule in rules)

    def _blank(self, rules: tuple[Rule, ...], unit: Unit) -> Rule:
        """Returns a rule that keeps all edges, or all fetched ones if that is where its heads look."""
        reader = Rule(*unit, reads_notes=True)
        if any(map(reader.reads_from, rules)) and self.watched.looks_mostly_at_notes(unit):
            return reader
        return Rule(*unit)

    def _telling_ends(self, rule: Rule) -> list[str]:
        """Where a rule asks for one node at one end of its edges, that end would only give it back."""
        match rule.filters:
            case [Filter([asked]), *_] if asked.nodes in self.offer.states.singles:
                return [end for end in ENDS if end != asked.end or end == EITHER or asked.negated]
        return list(ENDS)

    def _may_read(self, fetch: Rule, unit: Unit) -> bool:
        is_later = unit.heads[-1].layer > fetch.heads[0].layer
        return is_later and self.watched.looks_mostly_at_notes(unit)

    def _walk(self, unit: Unit, number: int) -> Rule | None:
        """Returns a walk for a looped head, if one fits it better than any rule that stands still."""
        # The first loops may go on merging edges and fetching a node before a walk starts.
        first_loops = range(min(len(unit.heads) // 2 + 1, len(unit.heads) - 1))
        walk = self._best_walk(
            [Unit(unit.heads[first:], unit.role) for first in first_loops], number
        )
        if walk is None:
            return None
        still = self._best((), Rule(*self.watched.at_edges(unit)))
        fits_better = (
            self.watched.likeness((), walk) > self.watched.likeness((), still) + _MATCH_PRICE
        )
        return walk if fits_better else None

    def _walk_in_thoughts(self, units: Sequence[Unit], number: int) -> Rule | None:
        """Returns one walk for all the heads that move a frontier as the model forms its thoughts."""
        walking = [unit for unit in units if self._best_walk([unit], number)]
        if not walking:
            return None
        heads = tuple(sorted(head for unit in walking for head in unit.heads))
        return self._best_walk([Unit(heads, walking[0].role)], number)

    def _best_walk(self, units: Sequence[Unit], number: int) -> Rule | None:
        """Returns the walk, by any one unit and from any given node, that fits its heads' attention best."""
        walks = []
        for unit in units:
            given = [
                name for name in self.offer.given(unit.role) if name in self.offer.states.singles
            ]
            for origin, end in product(given, OPPOSITE):
                step, keep = Filter((Match(OPPOSITE[end], FRONTIER),)), Keep(f"walk_{number}", end)
                walks.append(Rule(*unit, (step,), (keep,), origin))
        walk = max(walks, key=partial(self.watched.likeness, ()), default=None)
        return walk if walk and self.watched.attends_as_it_says((), walk) else None

    def _may_stop(self, walk: Rule) -> bool:
        if walk.thinks:
            return CURRENT in self.offer.states.given
        return walk.walks_from != CURRENT and CURRENT in self.offer.given(walk.role)

    def _in_working_loops(self, rules: tuple[Rule, ...], rule: Rule) -> Rule:
        """A looped head may follow a rule in some loops, and do another job in the rest."""
        shares = {
            head: self.watched.share(rules, replace(rule, heads=(head,))) for head in rule.heads
        }
        working = tuple(head for head, (share, even) in shares.items() if share > LEAST_LIFT * even)
        return replace(rule, heads=working or rule.heads)

    def _added(self, rules: tuple[Rule, ...], rule: Rule, merges_freely: bool) -> tuple[Rule, ...]:
        """Adds a rule or, where an earlier rule describes its heads too, adds its heads to that."""
        for number, other in enumerate(rules):
            if self._share_a_job(rules, rule, other, merges_freely):
                merged = replace(other, heads=tuple(sorted(other.heads + rule.heads)))
                attends = partial(self.watched.attends_as_it_says, rules)
                if attends(other) and not attends(merged):
                    return rules  # a vague head must not spoil a clear one
                return (*rules[:number], merged, *rules[number + 1 :])
        return (*rules, rule)

    def _share_a_job(self, rules: tuple[Rule, ...], rule: Rule, other: Rule, freely: bool) -> bool:
        """Tells whether the other's conditions fit a rule's heads as well or, `freely`, well enough."""
        if other.role != rule.role or other.walks_from or rule.reads_notes != other.reads_notes:
            return False
        watched, as_other = self.watched, replace(rule, filters=other.filters)
        if freely and watched.attends_as_it_says(rules, as_other):
            return True
        return watched.likeness(rules, as_other) > watched.likeness(rules, rule) - _MATCH_PRICE


def cut_to_feed(rule: Rule, rules: Sequence[Rule]) -> Rule:
    """Ends a walk with the last loop whose result a later rule's heads can still read."""
    if not rule.walks_from or rule.thinks:
        return rule
    readers = [other for other in rules if rule.keeps[0].name in other.used]
    last_reading = max((other.heads[-1].layer for other in readers), default=inf)
    in_time = tuple(head for head in rule.heads if head.layer < last_reading)
    return replace(rule, heads=in_time or rule.heads)
