"""The language of rules. docs/programs.md works through an example.

A name stands for a set of nodes. It is given by the prompt, such as `goal`, or made by a rule. A
keyword in quotes, such as `'<END>'`, stands for itself.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from graphmech.tasks import Role
from graphmech.theories.heads import Head
from graphmech.theories.steps import CURRENT, NOTED

SOURCE, TARGET, EITHER = "source", "target", "either"
ENDS = (SOURCE, TARGET, EITHER)
FRONTIER = "frontier"
OPPOSITE = {SOURCE: TARGET, TARGET: SOURCE}


def is_keyword(name: str) -> bool:
    return name.startswith("'")


class Unit(NamedTuple):
    """The part of the model that a rule stands for: some heads, at the tokens of one role."""

    heads: tuple[Head, ...]
    role: Role

    @property
    def thinks(self) -> bool:
        """Whether the heads look once for each latent thought, as the model forms it."""
        return self.role.kind == "thinking"


@dataclass(frozen=True)
class Match:
    """Asks whether an end of an edge is among some nodes."""

    end: str
    nodes: str
    negated: bool = False


@dataclass(frozen=True)
class Filter:
    """Passes the edges that meet any of its matches, or all of them. A preference passes all if none does."""

    matches: tuple[Match, ...]
    is_preference: bool = False
    needs_all: bool = False


@dataclass(frozen=True)
class Keep:
    """Names the set of one end of the edges that a rule keeps."""

    name: str
    end: str


@dataclass(frozen=True)
class Rule:
    """Says which edges some heads look at, from the tokens of one role."""

    heads: tuple[Head, ...]
    role: Role
    filters: tuple[Filter, ...] = ()
    keeps: tuple[Keep, ...] = ()
    walks_from: str | None = None
    """Where `frontier` starts. Each loop or thought then moves it to the one end that the rule keeps."""
    stops: bool = False
    """Whether a walk ends at the current node. It then holds the far ends of the edges that led there."""
    reads_notes: bool = False
    """Whether it chooses among the edges that a lower rule has fetched into a scratchpad's nodes."""
    confirmed: bool = True
    """Whether its look passed all its tests."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """A fit looks the same rule up many thousand times."""
        return hash((self.heads, self.role, self.filters, self.keeps, self.walks_from, self.stops))

    @property
    def unit(self) -> Unit:
        return Unit(self.heads, self.role)

    @property
    def is_join(self) -> bool:
        """A join stands at each listed edge, and looks at those before it. Only format 4 has any."""
        return self.role.is_listed

    @property
    def thinks(self) -> bool:
        return self.unit.thinks

    @property
    def repeats(self) -> int:
        """How often it looks: a walk does so in each thought or, in a looped model, with each head."""
        if self.thinks:
            return self.role.place
        return len(self.heads) if self.walks_from else 1

    @property
    def matches(self) -> list[Match]:
        return list(dict.fromkeys(match for part in self.filters for match in part.matches))

    @cached_property
    def used(self) -> set[str]:
        """The names that it reads."""
        names = {name for match in self.matches for name in (match.end, match.nodes)}
        names |= {keep.end for keep in self.keeps}
        if self.walks_from:
            names.add(self.walks_from)
        if self.stops:
            names.add(CURRENT)
        return names

    @property
    def fetches(self) -> bool:
        """Whether it gives each node of a scratchpad the edges that end at it, for later rules to read."""
        return not self.keeps and self.looks_into_the_note

    @property
    def looks_into_the_note(self) -> bool:
        """Whether it keeps just the edges that end at the scratchpad's node where it stands."""
        at_notes = self.role.segment == "scratchpad" and not self.reads_notes
        return at_notes and self.filters == (Filter((Match(TARGET, NOTED),)),)

    def reads_from(self, other: "Rule") -> bool:
        """Tells whether it finds its edges at the scratchpad's nodes, where the other has put them."""
        return self.reads_notes and other.fetches and other.heads[0].layer < self.heads[0].layer

    def without(self, match: Match) -> Self:
        filters = []
        for part in self.filters:
            matches = tuple(other for other in part.matches if other != match)
            fewest = 2 if part.needs_all else 1
            if len(matches) >= fewest:
                filters.append(replace(part, matches=matches))
        return replace(self, filters=tuple(filters))


@dataclass(frozen=True)
class Guard:
    """Says something at once if some sets have a node in common or, negated, if they have none."""

    sets: tuple[str, ...]
    negated: bool
    says: str

    @property
    def used(self) -> tuple[str, ...]:
        return (*self.sets, self.says)


@dataclass(frozen=True)
class Answer:
    """What is said after a token of the role: what a guard says, or else the nodes with most votes.

    The candidates are in all of `among`, or without that in any of `votes`, and in none of `but`.
    """

    role: Role
    guards: tuple[Guard, ...] = ()
    votes: tuple[str, ...] = ()
    among: tuple[str, ...] = ()
    but: tuple[str, ...] = ()
    otherwise: tuple[str, ...] = ()
    """A keyword, for when there is no candidate."""

    @property
    def used(self) -> list[str]:
        guarded = (name for guard in self.guards for name in guard.used)
        return [*guarded, *self.votes, *self.among, *self.but, *self.otherwise]

    @property
    def is_vote(self) -> bool:
        """Whether votes are counted. A single set with no `among` is said as it stands."""
        return len(self.votes) + bool(self.among) > 1


def needed(
    rules: Iterable[Rule], names: Iterable[str], readers: Iterable[Rule] = ()
) -> tuple[Rule, ...]:
    """Returns the rules that these names and readers rest on, each with only the sets that are used."""
    used, later = set(names), list[Rule]()
    for rule in reversed(list(rules)):
        keeps = tuple(keep for keep in rule.keeps if keep.name in used)
        if keeps or (rule.fetches and any(one.reads_from(rule) for one in (*later, *readers))):
            later.insert(0, rule if keeps == rule.keeps else replace(rule, keeps=keeps))
            used |= later[0].used
    return tuple(later)


@dataclass(frozen=True)
class Rules:
    """Rules run in order. After a role with no answer, nothing is said."""

    rules: tuple[Rule, ...] = ()
    answers: tuple[Answer, ...] = ()

    @property
    def used(self) -> set[str]:
        return set().union(*(rule.used for rule in self.rules), *(one.used for one in self.answers))

    @property
    def heads(self) -> frozenset[Head]:
        return frozenset(head for rule in self.rules for head in rule.heads)

    @property
    def recalls(self) -> bool:
        return any(name.startswith("recalled_") for name in self.used)

    @property
    def given(self) -> list[str]:
        """The names that the prompt must supply."""
        made = {keep.name for rule in self.rules for keep in rule.keeps}
        names = self.used - made - {*ENDS, FRONTIER}
        return sorted(name for name in names if not is_keyword(name))

    def without_unused(self) -> Self:
        said = [name for answer in self.answers for name in answer.used]
        return replace(self, rules=needed(self.rules, said))

    def with_rule(self, number: int, rule: Rule) -> Self:
        return replace(self, rules=(*self.rules[:number], rule, *self.rules[number + 1 :]))

    def with_answer(self, answer: Answer) -> Self:
        """Returns the program with this answer in place of the one for the same role."""
        answers = (answer if old.role == answer.role else old for old in self.answers)
        return replace(self, answers=tuple(answers))

    def in_order(self, answer: Answer) -> list[Rule | Guard]:
        """Returns the rules that an answer needs, with each guard as early as it can stand.

        A guard returns at once. So a rule after it makes no claim about the steps that it settles.
        """
        rules = needed(self.rules, answer.used)
        ordered: list[Rule | Guard] = []
        for guard in answer.guards:
            before = {rule.unit for rule in needed(rules, guard.used)}
            ordered += [rule for rule in rules if rule.unit in before and rule not in ordered]
            ordered.append(guard)
        return ordered + [rule for rule in rules if rule not in ordered]

    def renamed(self, names: Mapping[str, str]) -> Self:
        def new(name: str) -> str:
            return names.get(name, name)

        def in_filter(old: Filter) -> Filter:
            matches = (Match(new(m.end), new(m.nodes), m.negated) for m in old.matches)
            return replace(old, matches=tuple(matches))

        def in_rule(old: Rule) -> Rule:
            return replace(
                old,
                filters=tuple(map(in_filter, old.filters)),
                keeps=tuple(Keep(new(keep.name), new(keep.end)) for keep in old.keeps),
                walks_from=old.walks_from and new(old.walks_from),
            )

        def in_answer(old: Answer) -> Answer:
            guards = (Guard(tuple(map(new, g.sets)), g.negated, new(g.says)) for g in old.guards)
            votes, among, but = (tuple(map(new, sets)) for sets in (old.votes, old.among, old.but))
            return Answer(old.role, tuple(guards), votes, among, but, old.otherwise)

        rules, answers = map(in_rule, self.rules), map(in_answer, self.answers)
        return replace(self, rules=tuple(rules), answers=tuple(answers))
