"""The language of rules. docs/programs.md works through an example.

A program (`Rules`) has rules and answers. A `Rule` filters the listed edges, claims that some heads
attend to those that are left, and names their ends. An `Answer` combines such sets into the model's
next token. For example:

    successors = the targets of the edges whose source is `current`     a Rule, with a Filter and a Keep
    if `current` is `goal`, say '<END>'                                 a Guard of the Answer
    or else say a node of `successors`                                  the votes of the Answer

A name stands for a set of nodes. It is given by the prompt, such as `goal`, or made by a rule. A
keyword in quotes, such as `'<END>'`, stands for itself. The fields of the dataclasses are the keys
of program.json.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from graphmech.tasks import Role
from graphmech.theories.heads import Head
from graphmech.theories.steps import CURRENT, NOTED

# The ends of an edge. EITHER is the set of both.
SOURCE = "source"
TARGET = "target"
EITHER = "either"
ENDS = (SOURCE, TARGET, EITHER)
OPPOSITE = {SOURCE: TARGET, TARGET: SOURCE}

FRONTIER = "frontier"
"""Within a walk, the name of the nodes that it has just reached."""

# Given names that the fit treats specially, beside those in `theories/steps.py`.
START = "start"
GOAL = "goal"
ALL_NOTES = "scratchpad"
"""The set of the nodes that have been written in the scratchpad so far. `NOTED` is the last of them."""
RECALLED_PREFIX = "recalled_"
"""Opens the name of a set that the model knows from training, such as `recalled_after_current`."""


def is_keyword(name: str) -> bool:
    return name.startswith("'")


def is_thinking(role: Role) -> bool:
    """Tells whether a role stands for the positions at which the model forms its latent thoughts."""
    return role.kind == "thinking"


def precedes_the_answer(role: Role) -> bool:
    """Tells whether a role's tokens belong to the query or to the latent thoughts."""
    return role.segment in ("query", "thoughts")


class HeadGroup(NamedTuple):
    """The part of the model that a rule describes: some heads, at the tokens of one role."""

    heads: tuple[Head, ...]
    role: Role


@dataclass(frozen=True)
class Match:
    """A condition on an edge: that one of its ends is among the named nodes."""

    end: str
    nodes: str
    negated: bool = False


@dataclass(frozen=True)
class Filter:
    """Passes the edges that meet any of its matches or, with `needs_all`, all of them.

    A preference is a soft filter: if no edge meets it, it passes them all.
    """

    matches: tuple[Match, ...]
    is_preference: bool = False
    needs_all: bool = False


@dataclass(frozen=True)
class Keep:
    """An output of a rule: the name for the set of one end of the edges that the rule keeps."""

    name: str
    end: str


@dataclass(frozen=True)
class Rule:
    """Says which edges some heads attend to, from the tokens of one role.

    The rule keeps the edges that pass its filters in turn. Three kinds of rule do more than that:
    a walk (`walks_from`), a fetch (`fetches`) and a join (`is_join`).
    """

    heads: tuple[Head, ...]
    role: Role
    filters: tuple[Filter, ...] = ()
    keeps: tuple[Keep, ...] = ()
    walks_from: str | None = None
    """Makes the rule a breadth-first search, whose `frontier` starts as this name.

    Each loop or thought then moves the frontier to the one end that the rule keeps.
    """
    stops: bool = False
    """Whether a walk ends at the current node. It then holds the far ends of the edges that led there."""
    reads_notes: bool = False
    """Whether it chooses among the edges that a lower rule has fetched into a scratchpad's nodes."""
    confirmed: bool = True
    """Whether its claim about attention passed all its tests."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        # It is cached because a fit looks the same rule up many thousand times.
        return hash((self.heads, self.role, self.filters, self.keeps, self.walks_from, self.stops))

    @property
    def head_group(self) -> HeadGroup:
        """The rule's heads and role. No two rules of a program have the same."""
        return HeadGroup(self.heads, self.role)

    @property
    def is_join(self) -> bool:
        """Whether the rule runs at each listed edge, and matches that with the edges before it.

        The fit makes no joins. They occur only in old run folders, whose `format_version` is 4.
        """
        return self.role.is_listed

    @property
    def thinks(self) -> bool:
        """Whether the rule runs once for each latent thought, as the model forms it."""
        return is_thinking(self.role)

    @property
    def repeats(self) -> int:
        """How often the rule runs at one step. A walk runs once for each thought or looped head."""
        if self.thinks:
            return self.role.place  # the thinking role's place is the number of thoughts
        return len(self.heads) if self.walks_from else 1

    @property
    def matches(self) -> list[Match]:
        """The distinct matches of all its filters."""
        return list(dict.fromkeys(match for filter_ in self.filters for match in filter_.matches))

    @property
    def hard_filters(self) -> list[Filter]:
        return [filter_ for filter_ in self.filters if not filter_.is_preference]

    @property
    def preferences(self) -> list[Filter]:
        return [filter_ for filter_ in self.filters if filter_.is_preference]

    @property
    def made_names(self) -> list[str]:
        return [keep.name for keep in self.keeps]

    @cached_property
    def used_names(self) -> set[str]:
        """The names that it reads, including the ends of edges."""
        names = {name for match in self.matches for name in (match.end, match.nodes)}
        names |= {keep.end for keep in self.keeps}
        if self.walks_from:
            names.add(self.walks_from)
        if self.stops:
            names.add(CURRENT)
        return names

    @property
    def keeps_edges_ending_at_note(self) -> bool:
        """Whether it stands at a node of the scratchpad, and keeps just the listed edges that end there."""
        if self.role.segment != "scratchpad" or self.reads_notes:
            return False
        return self.filters == (Filter((Match(TARGET, NOTED),)),)

    @property
    def fetches(self) -> bool:
        """Whether it gives each node of a scratchpad the edges that end at it, for later rules to read.

        A fetch passes on the edges themselves, and so makes no set.
        """
        return not self.keeps and self.keeps_edges_ending_at_note

    def reads_from(self, other: "Rule") -> bool:
        """Tells whether this rule chooses among the edges that the other rule has fetched."""
        return self.reads_notes and other.fetches and other.heads[0].layer < self.heads[0].layer


@dataclass(frozen=True)
class Guard:
    """An early return. It fires if its sets have a node in common or, negated, if they have none.

    It tests two sets, or one. With one, it asks whether that set holds any node.
    """

    sets: tuple[str, ...]
    negated: bool
    says: str

    @property
    def used_names(self) -> tuple[str, ...]:
        return (*self.sets, self.says)


@dataclass(frozen=True)
class Answer:
    """What is said after a token of the role: what a guard says, or else the candidates with most votes."""

    role: Role
    guards: tuple[Guard, ...] = ()
    votes: tuple[str, ...] = ()
    """Each of these sets votes for the nodes that it holds."""
    among: tuple[str, ...] = ()
    """A candidate must be in all of these sets. If there are none, it must be in any of `votes`."""
    but: tuple[str, ...] = ()
    """A candidate must be in none of these sets."""
    otherwise: tuple[str, ...] = ()
    """A keyword, for when there is no candidate."""

    @property
    def used_names(self) -> list[str]:
        """The names that it reads, each as often as it occurs."""
        in_guards = [name for guard in self.guards for name in guard.used_names]
        return [*in_guards, *self.votes, *self.among, *self.but, *self.otherwise]

    @property
    def is_vote(self) -> bool:
        """Whether votes are counted. A single set with no `among` is said as it stands."""
        return bool(self.votes) if self.among else len(self.votes) > 1


def rules_needed_for(
    rules: Iterable[Rule], names: Iterable[str], readers: Iterable[Rule] = ()
) -> tuple[Rule, ...]:
    """Returns the rules on which these names depend, each trimmed to make only the sets that are used.

    A fetch makes no set. It is needed if another needed rule, or one of `readers`, reads from it.
    """
    used_names = set(names)
    needed: list[Rule] = []
    for rule in reversed(list(rules)):
        used_keeps = tuple(keep for keep in rule.keeps if keep.name in used_names)
        is_read = rule.fetches and any(later.reads_from(rule) for later in (*needed, *readers))
        if used_keeps or is_read:
            trimmed = rule if used_keeps == rule.keeps else replace(rule, keeps=used_keeps)
            needed.insert(0, trimmed)
            used_names |= trimmed.used_names
    return tuple(needed)


@dataclass(frozen=True)
class Rules:
    """A whole program. Its rules run in order. After a role with no answer, it says nothing."""

    rules: tuple[Rule, ...] = ()
    answers: tuple[Answer, ...] = ()

    @property
    def used_names(self) -> set[str]:
        in_rules = {name for rule in self.rules for name in rule.used_names}
        in_answers = {name for answer in self.answers for name in answer.used_names}
        return in_rules | in_answers

    @property
    def made_names(self) -> list[str]:
        return [keep.name for rule in self.rules for keep in rule.keeps]

    @property
    def given_names(self) -> list[str]:
        """The names that the prompt must supply."""
        names = self.used_names - {*self.made_names, *ENDS, FRONTIER}
        return sorted(name for name in names if not is_keyword(name))

    @property
    def heads(self) -> frozenset[Head]:
        return frozenset(head for rule in self.rules for head in rule.heads)

    @property
    def recalls(self) -> bool:
        """Whether it uses edges that the model has memorised, which the prompt need not list."""
        return any(name.startswith(RECALLED_PREFIX) for name in self.used_names)

    def without_unused(self) -> Self:
        """Returns the program without the rules and sets on which no answer depends."""
        names = [name for answer in self.answers for name in answer.used_names]
        return replace(self, rules=rules_needed_for(self.rules, names))

    def with_rule(self, index: int, rule: Rule) -> Self:
        """Returns the program with this rule in place of the one at the index."""
        return replace(self, rules=(*self.rules[:index], rule, *self.rules[index + 1 :]))

    def with_answer(self, answer: Answer) -> Self:
        """Returns the program with this answer in place of the one for the same role."""
        answers = (answer if old.role == answer.role else old for old in self.answers)
        return replace(self, answers=tuple(answers))

    def execution_order(self, answer: Answer) -> list[Rule | Guard]:
        """Returns an answer's guards and the rules that it needs, with each guard as early as possible.

        A guard returns at once. So a rule after it makes no claim about the steps at which it fires.
        """
        rules = rules_needed_for(self.rules, answer.used_names)
        ordered: list[Rule | Guard] = []
        for guard in answer.guards:
            needed_by_guard = {
                rule.head_group for rule in rules_needed_for(rules, guard.used_names)
            }
            for rule in rules:
                if rule.head_group in needed_by_guard and rule not in ordered:
                    ordered.append(rule)
            ordered.append(guard)
        return ordered + [rule for rule in rules if rule not in ordered]

    def renamed(self, new_names: Mapping[str, str]) -> Self:
        """Returns the program with its sets renamed. A name that is not in the mapping stays."""

        def rename(name: str) -> str:
            return new_names.get(name, name)

        def rename_all(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(map(rename, names))

        def rename_match(match: Match) -> Match:
            return replace(match, end=rename(match.end), nodes=rename(match.nodes))

        def rename_filter(filter_: Filter) -> Filter:
            return replace(filter_, matches=tuple(map(rename_match, filter_.matches)))

        def rename_rule(rule: Rule) -> Rule:
            return replace(
                rule,
                filters=tuple(map(rename_filter, rule.filters)),
                keeps=tuple(Keep(rename(keep.name), rename(keep.end)) for keep in rule.keeps),
                walks_from=None if rule.walks_from is None else rename(rule.walks_from),
            )

        def rename_guard(guard: Guard) -> Guard:
            return replace(guard, sets=rename_all(guard.sets), says=rename(guard.says))

        def rename_answer(answer: Answer) -> Answer:
            return replace(
                answer,
                guards=tuple(map(rename_guard, answer.guards)),
                votes=rename_all(answer.votes),
                among=rename_all(answer.among),
                but=rename_all(answer.but),
            )

        return replace(
            self,
            rules=tuple(map(rename_rule, self.rules)),
            answers=tuple(map(rename_answer, self.answers)),
        )
