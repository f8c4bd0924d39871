"""The language of rules. docs/programs.md works through an example.

A name stands for a set of nodes. It is given by the prompt, such as `goal`, or made by a rule. A
keyword in quotes, such as `'<END>'`, stands for itself.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from graphmech.programs.language import Head, Unit
from graphmech.tasks import Role

SOURCE, TARGET, EITHER = "source", "target", "either"
"""The ends of an edge. What a join keeps for each edge is one more end."""
CURRENT, NOTED, BEGUN, FRONTIER = "current", "noted", "begun", "frontier"
OPPOSITE = {SOURCE: TARGET, TARGET: SOURCE}


@dataclass(frozen=True)
class Match:
    """Whether an end of an edge is among some nodes. In a join, those are an end of its own edge."""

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
    name: str
    end: str


@dataclass(frozen=True)
class Rule:
    """What some heads look at, from the tokens of one role."""

    heads: tuple[Head, ...]
    role: Role
    filters: tuple[Filter, ...] = ()
    keeps: tuple[Keep, ...] = ()
    walks_from: str | None = None
    """Where `frontier` starts. Each head in turn then moves it to the one end that the rule keeps."""
    confirmed: bool = True
    """Whether, on test prompts, its heads look where it says."""

    @property
    def unit(self) -> Unit:
        return Unit(self.heads, self.role)

    @property
    def is_join(self) -> bool:
        """Whether it stands at each listed edge, and looks at those listed before."""
        return self.role.is_listed

    @property
    def repeats(self) -> int:
        return len(self.heads) if self.walks_from else 1

    @property
    def matches(self) -> list[Match]:
        return list(dict.fromkeys(match for one in self.filters for match in one.matches))

    @property
    def used(self) -> set[str]:
        matched = (name for match in self.matches for name in (match.end, match.nodes))
        return {*matched, *filter(None, [self.walks_from]), *(keep.end for keep in self.keeps)}

    @property
    def fills_scratchpad(self) -> bool:
        """Whether it gives each node of a scratchpad the edges that end at it."""
        return self.role.segment == "scratchpad" and self.matches[:1] == [Match(TARGET, NOTED)]

    def without(self, match: Match) -> Self:
        left = (replace(f, matches=tuple(m for m in f.matches if m != match)) for f in self.filters)
        asked = (one for one in left if len(one.matches) > one.needs_all)
        return replace(self, filters=tuple(asked))


@dataclass(frozen=True)
class Guard:
    """Says something at once if some sets have a node in common or, negated, if they have none."""

    sets: tuple[str, ...]
    negated: bool
    says: str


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
        guarded = (name for guard in self.guards for name in (*guard.sets, guard.says))
        return [*guarded, *self.votes, *self.among, *self.but, *self.otherwise]


@dataclass(frozen=True)
class Copy:
    """Heads that look at one known token, which in an edge is how its ends are merged."""

    heads: tuple[Head, ...]
    role: Role
    of: Role
    back: int | None
    """How many places back it stands, unless its role is enough to find it."""


def needed(rules: Iterable[Rule], names: Iterable[str]) -> tuple[Rule, ...]:
    """The rules that these names rest on, each with only the sets that are used."""
    used, found = set(names), list[Rule]()
    for rule in reversed(list(rules)):
        if keeps := tuple(keep for keep in rule.keeps if keep.name in used):
            found.insert(0, rule if keeps == rule.keeps else replace(rule, keeps=keeps))
            used |= found[0].used
    return tuple(found)


@dataclass(frozen=True)
class Rules:
    """Rules run in order. After a role with no answer, nothing is said."""

    rules: tuple[Rule, ...] = ()
    answers: tuple[Answer, ...] = ()
    copies: tuple[Copy, ...] = ()
    needs_mlps: tuple[int, ...] | None = None
    """The layers whose MLP the transplant cannot do without, if that was tested."""

    @property
    def used(self) -> set[str]:
        return set().union(*(part.used for part in self.rules), *(one.used for one in self.answers))

    @property
    def recalls(self) -> bool:
        return any(name.startswith("recalled_") for name in self.used)

    @property
    def given(self) -> list[str]:
        """The names that the prompt must supply."""
        made = {keep.name for rule in self.rules for keep in rule.keeps}
        names = self.used - made - {SOURCE, TARGET, EITHER, FRONTIER}
        return sorted(name for name in names if not name.startswith("'"))

    @property
    def moving(self) -> list[Copy]:
        """The copies that take a node from another token."""
        return [copy for copy in self.copies if copy.back != 0]

    def check(self) -> None:
        """Stored rules are written into `program.py`, so a name must be nothing but a name."""
        made = [keep.name for rule in self.rules for keep in rule.keeps]
        for name in (name for name in made + self.given if not name.isidentifier()):
            raise ValueError(f"{name!r} is not a name")
        for number, rule in enumerate(self.rules):
            later = {keep.name for one in self.rules[number:] for keep in one.keeps}
            for name in sorted(rule.used & later):
                raise ValueError(f"{name} is used before any rule makes it")

    def without_unused(self) -> Self:
        said = [name for answer in self.answers for name in answer.used]
        said += [rule.keeps[0].name for rule in self.rules if rule.fills_scratchpad][:1]
        return replace(self, rules=needed(self.rules, said))

    def with_rule(self, number: int, rule: Rule) -> Self:
        return replace(self, rules=(*self.rules[:number], rule, *self.rules[number + 1 :]))

    def renamed(self, names: Mapping[str, str]) -> Self:
        def new(*old: str) -> tuple[str, ...]:
            return tuple(names.get(one, one) for one in old)

        def in_filter(old: Filter) -> Filter:
            matches = (Match(new(m.end)[0], new(m.nodes)[0], m.negated) for m in old.matches)
            return replace(old, matches=tuple(matches))

        def in_rule(old: Rule) -> Rule:
            keeps = tuple(Keep(*new(keep.name, keep.end)) for keep in old.keeps)
            filters, seed = map(in_filter, old.filters), old.walks_from and new(old.walks_from)[0]
            return replace(old, filters=tuple(filters), keeps=keeps, walks_from=seed)

        def in_answer(old: Answer) -> Answer:
            guards = tuple(Guard(new(*g.sets), g.negated, new(g.says)[0]) for g in old.guards)
            sets = new(*old.votes), new(*old.among), new(*old.but)
            return Answer(old.role, guards, *sets, old.otherwise)

        rules, answers = map(in_rule, self.rules), map(in_answer, self.answers)
        return replace(self, rules=tuple(rules), answers=tuple(answers))
