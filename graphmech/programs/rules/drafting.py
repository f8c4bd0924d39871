"""A first rule for each head that looks at edges, from its attention alone."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy

from graphmech.config.settings import ModelSettings
from graphmech.programs.batch import farthest_back
from graphmech.programs.language import Head, Unit
from graphmech.programs.observing import Observed
from graphmech.programs.rules.evidence import LEAST_LIFT, Watched
from graphmech.programs.rules.language import (
    CURRENT,
    EITHER,
    FRONTIER,
    OPPOSITE,
    SOURCE,
    TARGET,
    Copy,
    Filter,
    Keep,
    Match,
    Rule,
)
from graphmech.programs.rules.states import given_name
from graphmech.tasks import Role

_LEAST_ON_EDGES, _LEAST_JOINED, _LEAST_COPIED = 0.1, 0.7, 0.15
_MATCH_PRICE = 0.015
"""In likeness."""
_MOST_MATCHES, _MORE_LIFT = 4, 1.1


class Offer:
    """What a rule or an answer may use: what the prompt has shown, and what lower layers have made."""

    def __init__(self, watched: Watched, order: Sequence[Role]) -> None:
        """`order` holds the roles as they first appear."""
        self.states, self.order = watched.runner.states, list(order)
        self.ends = [SOURCE, TARGET] + [EITHER] * (not self.states.task.graphs.directed)

    def given(self, role: Role, always: bool = True) -> list[str]:
        """`always` leaves out a node that is at times unknown, which can be matched but not said."""
        states = self.states
        if role not in states.rows:
            shown = self.order[: self.order.index(role) + 1]
            names = (given_name(states.task, one) for one in shown if one.kind == "node")
            return [name for name in dict.fromkeys(names) if name in states.given]
        held = {name: states.values[name][states.rows[role]] != 0 for name in states.given}
        known = states.singles if always else ()
        names = (n for n, at in held.items() if (at.all() if n in known else at.any()))
        return sorted(names, key=lambda name: name != CURRENT)  # the first wins a tie

    def made(self, rules: Sequence[Rule], role: Role, layer: float, joins: bool) -> list[str]:
        return [
            keep.name
            for rule in rules
            if rule.is_join == joins and (rule.walks_from or min(rule.heads).layer < layer)
            if joins or self.order.index(rule.role) <= self.order.index(role)
            for keep in rule.keeps
        ]

    def matches(self, rules: Sequence[Rule], rule: Rule) -> list[Match]:
        layer, role = min(rule.heads).layer, rule.role
        ends = self.ends + self.made(rules, role, layer, joins=True)
        if rule.is_join:
            return [Match(end, own) for end, own in product(ends, ends)]
        nodes = self.given(role, always=False) + self.made(rules, role, layer, joins=False)
        return [Match(*one) for one in product(ends, nodes, (False, True))]


def _size(rule: Rule) -> float:
    """A negation or a preference takes a little longer to read."""
    preferences = sum(one.is_preference for one in rule.filters)
    return sum(1 + match.negated / 2 for match in rule.matches) + preferences / 10


def _variations(rule: Rule, matches: Sequence[Match]) -> list[Rule]:
    """The rules that are one change away. A rule starts by asking for some edges."""

    def asks(first: Filter) -> bool:
        return not (first.is_preference or first.matches[0].negated)

    return [one for one in _changed(rule, matches) if all(map(asks, one.filters[:1]))]


def _changed(rule: Rule, matches: Sequence[Match]) -> Iterator[Rule]:
    def with_filters(*filters: Filter) -> Rule:
        return replace(rule, filters=tuple(sorted(filters, key=lambda one: one.is_preference)))

    filters = rule.filters
    if any(one.needs_all for one in filters):
        return
    if len(both := tuple(rule.matches)) == 2 and not any(match.negated for match in both):
        # A head that adds two scores looks where both hold, and failing that where either does.
        yield with_filters(Filter(both), Filter(both, is_preference=True, needs_all=True))
    fresh = [match for match in matches if match not in rule.matches]
    may_grow = len(rule.matches) < (1 if rule.is_join else _MOST_MATCHES)
    yield from map(rule.without, rule.matches)
    for match in fresh * may_grow:
        yield with_filters(*filters, Filter((match,)))
        yield with_filters(*filters, Filter((match,), True))
        yield with_filters(Filter((match,)), *(replace(f, is_preference=True) for f in filters))
    for place, one in enumerate(filters):
        before, after = filters[:place], filters[place + 1 :]
        yield with_filters(*before, replace(one, is_preference=not one.is_preference), *after)
        if one.is_preference and before:
            yield with_filters(one, *before, *after)
        for match in fresh:
            held = [(*one.matches, match)] * (may_grow and not match.negated)
            for old in one.matches:
                held.append(tuple(match if m == old else m for m in one.matches))
            yield from (with_filters(*before, replace(one, matches=m), *after) for m in held)


def _best(watched: Watched, rules: Sequence[Rule], rule: Rule, offer: Offer) -> Rule:
    foreign = {keep.name for one in rules if one.role != rule.role for keep in one.keeps}

    def worth(rule: Rule) -> float:
        # Of two conditions that fit as well, the one that needs no earlier rule is plainer,
        # and then the one whose rule stands at the same tokens.
        made = sum(match.nodes not in offer.states.values for match in rule.matches)
        made += sum(name in foreign for match in rule.matches for name in (match.end, match.nodes))
        return watched.likeness(rules, rule) - _MATCH_PRICE * (_size(rule) + made / 3)

    matches = offer.matches(rules, rule)
    while (found := max([rule, *_variations(rule, matches)], key=worth)) is not rule:
        rule = found
    return rule


def borne_out(
    watched: Watched, rules: Sequence[Rule], number: int, offer: Offer
) -> dict[Rule, float]:
    """A rule's variations that its heads' attention supports, if too faintly to pay for their length.

    They fit it better, or they keep edges that each draw more of it. Each comes with its gain in
    likeness, and of those that gain the same only the shortest is given.
    """

    def figures(rule: Rule) -> tuple[float, float]:
        share, even, _ = watched.share(rules, rule)
        return watched.likeness(rules, rule), share / max(even, 1e-9)

    found, (own, own_lift) = dict[float, Rule](), figures(rule := rules[number])
    for one in sorted(_variations(rule, offer.matches(rules[:number], rule)), key=_size):
        likeness, lift = figures(one)
        if (gain := round(likeness - own, 4)) > 0 or lift > _MORE_LIFT * own_lift:
            found.setdefault(gain, one)
    return {one: gain for gain, one in found.items()}


def _walks(unit: Unit, offer: Offer) -> Iterator[Rule]:
    """From a given node. The first loops may go on merging edges and fetching that node."""
    nodes = [name for name in offer.given(unit.role) if name in offer.states.singles]
    for first, seed, end in product(range(min(3, len(unit.heads) - 1)), nodes, OPPOSITE):
        step = Filter((Match(OPPOSITE[end], FRONTIER),))
        yield Rule(unit.heads[first:], unit.role, (step,), (Keep(FRONTIER, end),), seed)


def in_every_loop(units: Sequence[Unit], settings: ModelSettings) -> dict[Unit, Unit]:
    """A looped model runs a head once in each loop. For all its runs, those that are among `units`."""
    found = {}
    for ((layer, head),), role in units:
        depths = (
            n for n in range(settings.depth) if settings.block_at(n) == settings.block_at(layer)
        )
        runs = tuple(Head(n, head) for n in depths)
        given = tuple(one for one in runs if Unit((one,), role) in units)
        found[Unit(runs, role)] = Unit(given, role)
    return found


def _draft_walks(watched: Watched, units: Mapping[Unit, Unit], offer: Offer) -> Iterator[Rule]:
    """For each looped head that a walk describes better than any rule that stands still."""
    for number, (looped, unit) in enumerate(units.items()):
        if unit.role.is_listed or not (walks := list(_walks(looped, offer))):
            continue
        walk = max(walks, key=partial(watched.likeness, []))
        still = watched.likeness([], _best(watched, [], Rule(*unit), offer))
        if watched.is_confirmed([], walk) and watched.likeness([], walk) > still + _MATCH_PRICE:
            yield replace(walk, keeps=(Keep(f"walk_{number}", walk.keeps[0].end),))


def _share_a_job(watched: Watched, rules: Sequence[Rule], rule: Rule, other: Rule) -> bool:
    """Whether the other's conditions fit it as well as its own. A vague head must not spoil a clear one."""
    if other.role != rule.role or other.walks_from:
        return False
    as_other, both = (
        replace(rule, filters=other.filters),
        replace(other, heads=other.heads + rule.heads),
    )
    together, *alone = (watched.is_confirmed(rules, one) for one in (both, rule, other))
    fits = watched.likeness(rules, as_other) > watched.likeness(rules, rule) - _MATCH_PRICE
    return fits and (together or not any(alone))


def _in_working_loops(watched: Watched, rules: Sequence[Rule], rule: Rule) -> Rule:
    """A looped head may follow a rule in its first loop, and do another job in the rest."""
    shares = {head: watched.share(rules, replace(rule, heads=(head,))) for head in rule.heads}
    working = tuple(head for head, (share, even, _) in shares.items() if share > LEAST_LIFT * even)
    return replace(rule, heads=working or rule.heads)


def draft_rules(watched: Watched, units: Mapping[Unit, Unit], offer: Offer) -> tuple[Rule, ...]:
    """`units` is from `in_every_loop`. A rule keeps all ends of its edges, under provisional names.

    Walks come first, since a head that runs in the same loops can use what they have reached.
    """
    busy = {looped: watched.at_edges(one, _LEAST_ON_EDGES) for looped, one in sorted(units.items())}
    units = {looped: one for looped, one in busy.items() if one.heads}
    rules = list(_draft_walks(watched, units, offer))
    walking = {(head, rule.role) for rule in rules for head in rule.heads}
    for unit in (
        one for looped, one in units.items() if (looped.heads[-1], one.role) not in walking
    ):
        rule = _best(watched, rules, Rule(*unit), offer)
        if not rule.filters or (rule.is_join and watched.likeness(rules, rule) < _LEAST_JOINED):
            continue
        rule = _in_working_loops(watched, rules, rule)
        for number, other in enumerate(rules):
            if _share_a_job(watched, rules, rule, other):
                rules[number] = replace(other, heads=other.heads + rule.heads)
                break
        else:
            ends = offer.ends + offer.made(rules, rule.role, min(rule.heads).layer, joins=True)
            match rule.filters:  # the node that it asks for would only come back
                case [Filter([asked]), *_] if rule.is_join or asked.nodes in offer.states.singles:
                    ends = [e for e in ends if e != asked.end or (e == EITHER and not rule.is_join)]
            keeps = tuple(Keep(f"{end}_{len(rules)}", end) for end in ends)
            rules.append(replace(rule, keeps=keeps))
    return tuple(rules)


def copies(seen: Observed, units: Sequence[Unit]) -> tuple[Copy, ...]:
    """Of each head that looks much at a node of the query, at one a few places back, or at its own token."""
    batch, found = seen.batch, dict[tuple[Role, Role, int | None], list[Head]]()
    layout = batch.task.layout
    near = max(farthest_back(layout), len(layout.step + layout.between_steps))
    for unit in (unit for unit in units if unit in seen.attention):
        real = batch.positions[unit.role] >= 0
        attention, distances = seen.attention[unit][0][real], batch.distances(unit.role)[real]
        looked = Counter[tuple[Role, int | None]]()
        for role, span in batch.spans.items():
            there, back = attention[:, span].numpy(), distances[:, span].numpy()
            if role.segment == "query":
                looked[role, None] = there.sum() * role.holds_nodes * (role != unit.role)
            else:  # the token after the list may merge its last edge, as a separator would
                for places in range(near + 1 if role.holds_nodes else 1):
                    looked[role, places] = numpy.vdot(there, back == places)
        for key in (key for key, mass in looked.items() if mass >= _LEAST_COPIED * len(attention)):
            found.setdefault((unit.role, *key), []).extend(unit.heads)
    return tuple(Copy(tuple(sorted(heads)), *key) for key, heads in found.items())
