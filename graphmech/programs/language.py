"""The language of formulas, the weighted program below the rules. docs/programs.md has an example.

A variable gives each token of one role a weight for each node. A line is an attention head at the
tokens of one role: its conditions say where it looks, and it gathers variables from there into new
ones. An output scores the next token by a sum of terms over the variables of its role.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self, TypeVar

from graphmech.tasks import Role

TOKEN = "token"
"""The variable that every role starts with: each token's own node."""


class Variable(NamedTuple):
    role: Role
    name: str = TOKEN


class Head(NamedTuple):
    """Both count from 0."""

    layer: int
    head: int

    def __str__(self) -> str:
        return f"{self.layer + 1}.{self.head + 1}"


class Unit(NamedTuple):
    """The part of the model that a line stands for."""

    heads: tuple[Head, ...]
    role: Role


@dataclass(frozen=True)
class HasRole:
    """1 for the tokens of a role."""

    role: Role
    weight: float = 0
    kind: Literal["role"] = field(default="role", repr=False)


@dataclass(frozen=True)
class Back:
    """1 for the token so many places back, where 0 is the token itself."""

    places: int
    weight: float = 0
    kind: Literal["back"] = field(default="back", repr=False)


@dataclass(frozen=True)
class Match:
    """The dot product of a variable of the token looked at with one of the token that looks."""

    its: Variable
    mine: str
    saturated: bool = False
    """Whether `mine` counts each node that it holds at all as 1."""
    weight: float = 0
    kind: Literal["match", "walk"] = field(default="match", repr=False)
    """In a walk the line runs once for each head, and `mine` moves on to what it gathered last."""


Condition = HasRole | Back | Match


class Gather(NamedTuple):
    """A new variable: the attention-weighted sum of an earlier one."""

    name: str
    of: Variable


@dataclass(frozen=True)
class Line:
    heads: tuple[Head, ...]
    """More than one where they share a job."""
    role: Role
    conditions: tuple[Condition, ...] = ()
    gathers: tuple[Gather, ...] = ()
    """Those that share a name are summed."""

    @property
    def summed(self) -> dict[str, list[Variable]]:
        return {name: [of for own, of in self.gathers if own == name] for name, _ in self.gathers}

    @property
    def layer(self) -> int:
        return self.heads[0].layer

    @property
    def head(self) -> int:
        return self.heads[0].head

    @property
    def unit(self) -> Unit:
        return Unit(self.heads, self.role)

    @property
    def matches(self) -> list[Match]:
        return [condition for condition in self.conditions if isinstance(condition, Match)]

    @property
    def walks_from(self) -> str | None:
        """A walk makes one variable, which holds this one and all that it has gathered."""
        return next((match.mine for match in self.matches if match.kind == "walk"), None)

    @property
    def made(self) -> list[Variable]:
        return [Variable(self.role, gather.name) for gather in self.gathers]

    @property
    def compared(self) -> set[Variable]:
        """The variables that its conditions use."""
        mine = {Variable(self.role, match.mine) for match in self.matches}
        return mine | {match.its for match in self.matches}


TermKind = Literal["copy", "any", "both", "successors", "predecessors", "keyword", "node"]


@dataclass(frozen=True)
class Term:
    """What one term adds to the scores of the next token.

    copy: each node's weight in a variable
    any: 1 for each node that a variable holds at all
    both: 1 for each node that two variables hold
    successors, predecessors: the world's neighbours of a variable's nodes, recalled
    keyword: to `word`, a constant, a variable's total weight, or the dot product of two variables
    node: a constant, to every token that can stand at place `part` of a node's name
    """

    kind: TermKind
    variables: tuple[str, ...] = ()
    word: str | None = None
    part: int = 0
    weight: float = 0

    @property
    def recalls(self) -> bool:
        return self.kind in ("successors", "predecessors")


Weighted = TypeVar("Weighted", bound=Condition | Term)


def _summed(parts: Iterable[Weighted]) -> tuple[Weighted, ...]:
    weights: dict[Weighted, float] = defaultdict(float)
    for one in parts:
        weights[replace(one, weight=0)] += one.weight
    return tuple(replace(one, weight=weight) for one, weight in weights.items())


@dataclass(frozen=True)
class Output:
    """What is said after a token of the role."""

    role: Role
    terms: tuple[Term, ...]

    @property
    def used(self) -> set[Variable]:
        return {Variable(self.role, name) for term in self.terms for name in term.variables}


@dataclass(frozen=True)
class Code:
    """Lines run in order. After a role with no output, every token is as likely as any other."""

    lines: tuple[Line, ...] = ()
    outputs: tuple[Output, ...] = ()

    @property
    def weighted(self) -> list[Condition | Term]:
        conditions = [condition for line in self.lines for condition in line.conditions]
        return [*conditions, *(term for output in self.outputs for term in output.terms)]

    @property
    def weights(self) -> list[float]:
        return [one.weight for one in self.weighted]

    @property
    def recalls(self) -> list[bool]:
        """For each weight, whether it is that of a recall term."""
        return [isinstance(one, Term) and one.recalls for one in self.weighted]

    def with_weights(self, weights: Iterable[float]) -> Self:
        """In the order of `weighted`. A weight of 0 takes its condition or term out."""
        given = iter(weights)

        def reweighted(parts: tuple[Weighted, ...]) -> tuple[Weighted, ...]:
            return tuple(replace(one, weight=w) for one, w in zip(parts, given, strict=False) if w)

        lines = [replace(line, conditions=reweighted(line.conditions)) for line in self.lines]
        outputs = [replace(output, terms=reweighted(output.terms)) for output in self.outputs]
        return replace(self, lines=tuple(lines), outputs=tuple(outputs))

    def renamed(self, names: Mapping[Variable, str]) -> Self:
        """Conditions or terms that then say the same become one."""

        def name(role: Role, old: str) -> str:
            return names.get(Variable(role, old), old)

        def variable(old: Variable) -> Variable:
            return Variable(old.role, name(*old))

        def in_condition(role: Role, old: Condition) -> Condition:
            if not isinstance(old, Match):
                return old
            return replace(old, its=variable(old.its), mine=name(role, old.mine))

        def in_line(line: Line) -> Line:
            gathers = (Gather(name(line.role, old), variable(of)) for old, of in line.gathers)
            conditions = _summed(in_condition(line.role, old) for old in line.conditions)
            return replace(line, gathers=tuple(dict.fromkeys(gathers)), conditions=conditions)

        def in_output(output: Output) -> Output:
            terms = (
                replace(term, variables=tuple(name(output.role, old) for old in term.variables))
                for term in output.terms
            )
            return replace(output, terms=_summed(terms))

        lines, outputs = map(in_line, self.lines), map(in_output, self.outputs)
        return replace(self, lines=tuple(lines), outputs=tuple(outputs))

    def without_unused(self) -> Self:
        """Without the variables that nothing reads, and the lines and outputs left empty."""
        used = {variable for output in self.outputs for variable in output.used}
        lines: list[Line] = []
        for line in reversed(self.lines):
            if gathers := [gather for gather in line.gathers if (line.role, gather.name) in used]:
                lines.insert(0, replace(line, gathers=tuple(gathers)))
                used |= line.compared | {gather.of for gather in gathers}
        outputs = tuple(output for output in self.outputs if output.terms)
        return replace(self, lines=tuple(lines), outputs=outputs)

    def maker(self, variable: Variable) -> Line | None:
        """None for a token's own node."""
        return next((line for line in self.lines if variable in line.made), None)

    def lineage(self, variable: Variable) -> list[Variable]:
        """The variable, the one that it is gathered from, and so on back to a token's own node."""
        if (line := self.maker(variable)) is None:
            return [variable]
        return [variable, *self.lineage(dict(line.gathers)[variable.name])]

    def is_set(self, variable: Variable) -> bool:
        """Whether it may hold several nodes, since it was found by a match or drawn from the list."""
        lineage = self.lineage(variable)
        is_listed = [one.role.is_listed for one in lineage]
        is_found = any(line.matches for line in map(self.maker, lineage) if line)
        return is_listed[-1] > is_listed[0] or is_found
