"""The neighbours of a rule in the fit's hill climbing: the rules whose filters are one edit away.

A match is one condition on an edge, and a filter is one or more of them. A hard filter drops the
edges that fail it. A preference drops them only if some edge passes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphmech.rules.language import Filter, Match, Rule

MAX_MATCHES = 4
"""A longer rule would be too hard to read."""
_Filters = tuple[Filter, ...]


def rule_length(rule: Rule) -> float:
    """Returns a rule's length in matches. A negation or a preference takes a little longer to read."""
    matches = sum(1.5 if match.negated else 1.0 for match in rule.matches)
    return matches + len(rule.preferences) / 10


def neighbouring_rules(rule: Rule, possible_matches: Sequence[Match]) -> list[Rule]:
    """Returns the rules that are one edit away. An edit may bring in one of `possible_matches`."""
    neighbours = []
    for filters in _edited_filters(rule, possible_matches):
        hard_filters_first = tuple(sorted(filters, key=lambda filter_: filter_.is_preference))
        # A rule must first narrow down the edges. For one that reads notes, the fetch has done so.
        if rule.reads_notes or _opens_with_a_positive_condition(hard_filters_first):
            neighbours.append(replace(rule, filters=hard_filters_first))
    return neighbours


def _opens_with_a_positive_condition(filters: _Filters) -> bool:
    if not filters:
        return False
    return not filters[0].is_preference and not filters[0].matches[0].negated


def _edited_filters(rule: Rule, possible_matches: Sequence[Match]) -> Iterator[_Filters]:
    """Yields the rule's filters after each possible edit."""
    filters = rule.filters
    matches = tuple(rule.matches)
    # A rule that adds up two matches (see `_additive_filters`) can only be taken apart again.
    is_additive = any(filter_.needs_all for filter_ in filters)
    if is_additive:
        yield from _split_additive_filters(matches)
        return
    if len(matches) == 2 and not any(match.negated for match in matches):
        yield _additive_filters(matches)

    for match in matches:
        yield _without_match(filters, match)

    new_matches = [match for match in possible_matches if match not in matches]
    may_grow = len(matches) < MAX_MATCHES
    if may_grow:
        for match in new_matches:
            yield from _with_new_filter(filters, match)
    for index in range(len(filters)):
        yield from _with_one_filter_edited(filters, index, new_matches, may_grow)


def _additive_filters(matches: tuple[Match, ...]) -> _Filters:
    """Returns the filters of a head that adds the attention scores for two matches.

    It attends to the edges that meet both, and failing that to those that meet either.
    """
    return Filter(matches), Filter(matches, is_preference=True, needs_all=True)


def _split_additive_filters(matches: tuple[Match, ...]) -> Iterator[_Filters]:
    """Yields the ways back from `_additive_filters`: each match alone, or with the other preferred."""
    first, second = matches
    for required, preferred in ((first, second), (second, first)):
        yield (Filter((required,)),)
        yield Filter((required,)), Filter((preferred,), is_preference=True)


def _without_match(filters: _Filters, dropped: Match) -> _Filters:
    """Returns the filters without a match. A filter that has no other goes with it."""
    remaining = []
    for filter_ in filters:
        if matches := tuple(match for match in filter_.matches if match != dropped):
            remaining.append(replace(filter_, matches=matches))
    return tuple(remaining)


def _with_new_filter(filters: _Filters, match: Match) -> Iterator[_Filters]:
    """Yields the four ways to add a match as a filter of its own."""
    hard_filter = Filter((match,))
    preference = Filter((match,), is_preference=True)
    yield (*filters, hard_filter)
    yield (*filters, preference)  # as the last preference
    yield (preference, *filters)  # as the first preference
    yield (hard_filter, *(replace(filter_, is_preference=True) for filter_ in filters))


def _with_one_filter_edited(
    filters: _Filters, index: int, new_matches: Sequence[Match], may_grow: bool
) -> Iterator[_Filters]:
    """Yields the filters after each edit to the one at the index."""
    before, filter_, after = filters[:index], filters[index], filters[index + 1 :]

    # Turn a hard filter into a preference, or the other way round.
    yield (*before, replace(filter_, is_preference=not filter_.is_preference), *after)
    # Make a preference the first one.
    if filter_.is_preference and before:
        yield (filter_, *before, *after)
    for new_match in new_matches:
        # Add a match as an alternative.
        if may_grow and not new_match.negated:
            yield (*before, replace(filter_, matches=(*filter_.matches, new_match)), *after)
        # Exchange a match.
        for old_match in filter_.matches:
            matches = tuple(new_match if match == old_match else match for match in filter_.matches)
            yield (*before, replace(filter_, matches=matches), *after)
