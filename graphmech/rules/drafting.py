"""Stage 2 of the fit: drafts a rule for each head that matters, from its attention alone.

The filters of a rule are found by hill climbing, towards the edges that its heads attend to. A looped
head, or one that runs in latent thoughts, may get a *walk* instead, which is a breadth-first search
that moves by one edge in each loop. Heads that one rule describes share it.

A drafted rule makes a set from every end of its edges, under a provisional name such as `target_0`.
Stage 4 finds out which of those sets the model uses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import inf
from typing import NamedTuple

from graphmech.rules.attention_fit import AttentionFit
from graphmech.rules.available_names import AvailableNames
from graphmech.rules.climbing import hill_climb
from graphmech.rules.language import (
    EITHER,
    ENDS,
    FRONTIER,
    OPPOSITE,
    SOURCE,
    TARGET,
    Filter,
    HeadGroup,
    Keep,
    Match,
    Rule,
    is_thinking,
)
from graphmech.rules.rule_edits import MAX_MATCHES, neighbouring_rules, rule_length
from graphmech.rules.watching import Observations
from graphmech.theories.results import MIN_ATTENTION_LIFT
from graphmech.theories.steps import CURRENT

_SIMILARITY_PER_MATCH = 0.015
"""One more match must raise a rule's similarity to the attention by so much. Less counts as a tie."""


class Style(NamedTuple):
    """One way to draft rules."""

    merges_freely: bool
    """Whether heads join an earlier rule that describes them well enough, or only one that does so best."""
    max_matches: int = MAX_MATCHES
    walks_stop: bool = False
    """Whether a walk ends at the current node and itself gives the next node, with no second head."""


STYLES = (
    Style(merges_freely=True),
    Style(merges_freely=False),
    Style(merges_freely=False, max_matches=1),
    Style(merges_freely=True, walks_stop=True),
)


class Drafter:
    """Drafts rules. In each method, `rules` are those that have been drafted so far."""

    def __init__(self, observations: Observations) -> None:
        self.observations = observations
        self.attention_fit = AttentionFit(observations)
        self.names = AvailableNames(observations)

    def drafts(self, groups: Sequence[HeadGroup]) -> Iterator[tuple[Rule, ...]]:
        """Yields a draft in each style, unless an earlier style gave the same."""
        earlier_drafts = []
        for style in STYLES:
            draft = self._draft(groups, style)
            if draft not in earlier_drafts:
                earlier_drafts.append(draft)
                yield draft

    def _draft(self, groups: Sequence[HeadGroup], style: Style) -> tuple[Rule, ...]:
        """Returns the walks, and then an ordinary rule or a fetch for each of the other groups."""
        token_groups = [group for group in groups if not is_thinking(group.role)]

        # Walks come first, since a head that runs in the same loops can use what they have reached.
        walks, groups_without_walk = self._draft_walks(groups)
        if style.walks_stop:
            walks = [replace(walk, stops=self._can_stop_at_current(walk)) for walk in walks]

        rules = tuple(walks)
        for group in groups_without_walk:
            rule = self._fit_filters(rules, self._unfiltered_rule(rules, group), style.max_matches)
            if not rule.filters and not rule.reads_notes:
                continue  # no condition describes these heads
            rule = self._without_idle_loops(rules, rule)
            # A fetch is a rule that makes no set. Any other gets one for each informative end.
            if not self._should_fetch(rule, token_groups):
                keeps = (Keep(f"{end}_{len(rules)}", end) for end in self._informative_ends(rule))
                rule = replace(rule, keeps=tuple(keeps))
            rules = self._add_or_merge(rules, rule, style.merges_freely)
        return tuple(trim_walk(rule, rules) for rule in rules)

    # Ordinary rules

    def rule_score(self, rules: tuple[Rule, ...], rule: Rule) -> float:
        """Returns a rule's similarity to its heads' attention, less a cost for its complexity.

        Using an earlier rule's set costs a third of a match, and twice that if the set is made at
        other tokens. So of two conditions that fit equally well, the more direct one wins.
        """
        dependencies = 0
        for earlier in rules:
            for name in earlier.made_names:
                if name in rule.used_names:
                    dependencies += 1 if earlier.role == rule.role else 2
        complexity = rule_length(rule) + dependencies / 3
        return self.attention_fit.similarity(rules, rule) - _SIMILARITY_PER_MATCH * complexity

    def _unfiltered_rule(self, rules: tuple[Rule, ...], group: HeadGroup) -> Rule:
        """Returns a rule that keeps all edges, or all fetched ones if that is where its heads attend."""
        group = self.observations.heads_attending_to_edges(group)
        reader = Rule(group.heads, group.role, reads_notes=True)
        has_fetch_below = any(reader.reads_from(earlier) for earlier in rules)
        if has_fetch_below and self.observations.attends_mostly_to_notes(group):
            return reader
        return Rule(group.heads, group.role)

    def _fit_filters(
        self, rules: tuple[Rule, ...], rule: Rule, max_matches: int = MAX_MATCHES
    ) -> Rule:
        """Edits a rule's filters, one at a time, for as long as that raises its score."""
        possible_matches = self.names.possible_matches(rules, rule)

        def short_neighbours(current: Rule) -> list[Rule]:
            neighbours = neighbouring_rules(current, possible_matches)
            return [other for other in neighbours if len(other.matches) <= max_matches]

        return hill_climb(rule, short_neighbours, partial(self.rule_score, rules))

    def _without_idle_loops(self, rules: tuple[Rule, ...], rule: Rule) -> Rule:
        """Returns the rule with only those loops of a looped head in which the head follows it."""
        following = []
        for head in rule.heads:
            share = self.attention_fit.share_on_kept(rules, replace(rule, heads=(head,)))
            if share.actual > MIN_ATTENTION_LIFT * share.if_uniform:
                following.append(head)
        return replace(rule, heads=tuple(following)) if following else rule

    def _should_fetch(self, rule: Rule, groups: Sequence[HeadGroup]) -> bool:
        """Tells whether a rule gathers edges at the scratchpad's nodes, and a higher head attends there."""
        if not rule.keeps_edges_ending_at_note:
            return False
        higher_groups = [group for group in groups if group.heads[-1].layer > rule.heads[0].layer]
        return any(self.observations.attends_mostly_to_notes(group) for group in higher_groups)

    def _informative_ends(self, rule: Rule) -> list[str]:
        """Returns the ends of the kept edges that are worth a set.

        If a rule keeps the edges whose source is `current`, their sources are just `current` again.
        """
        if not rule.filters or len(rule.filters[0].matches) != 1:
            return list(ENDS)
        [match] = rule.filters[0].matches
        if match.negated or match.end == EITHER or not self.names.is_single_node(match.nodes):
            return list(ENDS)
        return [end for end in ENDS if end != match.end]

    def _add_or_merge(
        self, rules: tuple[Rule, ...], rule: Rule, merges_freely: bool
    ) -> tuple[Rule, ...]:
        """Adds a rule or, where an earlier rule describes its heads too, adds its heads to that."""
        passes_test = partial(self.attention_fit.passes_attention_test, rules)
        for index, earlier in enumerate(rules):
            if self._can_merge(rules, rule, earlier, merges_freely):
                merged = replace(earlier, heads=tuple(sorted(earlier.heads + rule.heads)))
                if passes_test(earlier) and not passes_test(merged):
                    return rules  # a vague head must not spoil a clear one
                return (*rules[:index], merged, *rules[index + 1 :])
        return (*rules, rule)

    def _can_merge(
        self, rules: tuple[Rule, ...], rule: Rule, earlier: Rule, merges_freely: bool
    ) -> bool:
        """Tells whether an earlier rule's filters describe this rule's heads as well as its own do.

        With `merges_freely`, it is enough that they pass the attention test.
        """
        is_same_kind = earlier.role == rule.role and earlier.reads_notes == rule.reads_notes
        if not is_same_kind or earlier.walks_from:
            return False
        with_earlier_filters = replace(rule, filters=earlier.filters)
        if merges_freely and self.attention_fit.passes_attention_test(rules, with_earlier_filters):
            return True
        similarity = partial(self.attention_fit.similarity, rules)
        return similarity(with_earlier_filters) > similarity(rule) - _SIMILARITY_PER_MATCH

    # Walks. A walk depends on no other rule, so `rules` is empty for them.

    def _draft_walks(self, groups: Sequence[HeadGroup]) -> tuple[list[Rule], list[HeadGroup]]:
        """Returns the walks, and the groups outside latent thoughts that got none."""
        thinking_groups = [group for group in groups if is_thinking(group.role)]
        token_groups = [group for group in groups if not is_thinking(group.role)]

        # Each walk's set needs a name of its own. A looped walk's has its group's index, so the walk
        # in thoughts takes a number that is beyond all of those.
        walks = []
        if walk := self._walk_in_thoughts(thinking_groups, set_name=f"walk_{len(groups)}"):
            walks.append(walk)
        groups_without_walk = []
        for index, group in enumerate(token_groups):
            if walk := self._walk_in_loops(group, set_name=f"walk_{index}"):
                walks.append(walk)
            else:
                groups_without_walk.append(group)
        return walks, groups_without_walk

    def _walk_in_loops(self, group: HeadGroup, set_name: str) -> Rule | None:
        """Returns a walk for a looped head, or None if an ordinary rule describes it as well."""
        loops = len(group.heads)
        if loops < 2:
            return None
        # The first loops may be spent on merging edges and copying the node to start from. So up to
        # half of them are skipped, as long as two are left.
        max_skipped = min(loops // 2, loops - 2)
        options = [HeadGroup(group.heads[skip:], group.role) for skip in range(max_skipped + 1)]
        walk = self._best_walk(options, set_name)
        if walk is None:
            return None
        ordinary_rule = self._fit_filters((), self._unfiltered_rule((), group))
        similarity = partial(self.attention_fit.similarity, ())
        fits_better = similarity(walk) > similarity(ordinary_rule) + _SIMILARITY_PER_MATCH
        return walk if fits_better else None

    def _walk_in_thoughts(self, groups: Sequence[HeadGroup], set_name: str) -> Rule | None:
        """Returns one walk for all the heads that move a frontier as the model forms its thoughts."""
        walking = [group for group in groups if self._best_walk([group], set_name)]
        if not walking:
            return None
        heads = tuple(sorted(head for group in walking for head in group.heads))
        return self._best_walk([HeadGroup(heads, walking[0].role)], set_name)

    def _best_walk(self, groups: Sequence[HeadGroup], set_name: str) -> Rule | None:
        """Returns the walk that fits its heads' attention best, or None if it fails the attention test.

        It tries each group, each given node as the origin, and both directions along the edges.
        """
        walks = []
        for group in groups:
            origins = filter(self.names.is_single_node, self.names.given(group.role))
            for origin, reached_end in product(origins, (SOURCE, TARGET)):
                touches_frontier = Filter((Match(OPPOSITE[reached_end], FRONTIER),))
                walk = Rule(
                    group.heads,
                    group.role,
                    filters=(touches_frontier,),
                    keeps=(Keep(set_name, reached_end),),
                    walks_from=origin,
                )
                walks.append(walk)
        if not walks:
            return None
        best = max(walks, key=partial(self.attention_fit.similarity, ()))
        return best if self.attention_fit.passes_attention_test((), best) else None

    def _can_stop_at_current(self, walk: Rule) -> bool:
        if walk.thinks:
            return CURRENT in self.observations.arrays.given_names
        return walk.walks_from != CURRENT and CURRENT in self.names.given(walk.role)


def trim_walk(rule: Rule, rules: Sequence[Rule]) -> Rule:
    """Ends a looped walk with the last loop whose result another rule's heads can still read.

    Any other rule is returned as it is.
    """
    if not rule.walks_from or rule.thinks:
        return rule
    readers = [other for other in rules if rule.keeps[0].name in other.used_names]
    last_reading_layer = max((reader.heads[-1].layer for reader in readers), default=inf)
    heads_in_time = tuple(head for head in rule.heads if head.layer < last_reading_layer)
    return replace(rule, heads=heads_in_time) if heads_in_time else rule
