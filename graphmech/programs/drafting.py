"""A first program, from convex fits: each line to its head's attention, and outputs to the model's."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, count, product
from math import inf
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from graphmech.programs.batch import ABSENT, farthest_back
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import (
    TOKEN,
    Back,
    Code,
    Condition,
    Gather,
    HasRole,
    Head,
    Line,
    Match,
    Output,
    Term,
    Unit,
    Variable,
)
from graphmech.programs.observing import Observed
from graphmech.programs.regression import sparse_fit
from graphmech.programs.rules.language import OPPOSITE, Rule
from graphmech.tasks import Role, Task


def node_variables(code: Code, roles: Sequence[Role], before: float = inf) -> list[Variable]:
    """Those that hold nodes, and that are there before a layer."""
    early = (line for line in code.lines if line.walks_from or min(line.heads).layer < before)
    known = [*map(Variable, roles), *(variable for line in early for variable in line.made)]
    return [one for one in known if code.lineage(one)[-1].role.holds_nodes]


def possible_conditions(
    code: Code, task: Task, roles: Sequence[Role], its: Sequence[Variable], mine: Sequence[Variable]
) -> Iterator[Condition]:
    yield from map(HasRole, roles)
    yield from map(Back, range(farthest_back(task.layout) + 1))
    for theirs, own in product(its, mine):
        if _can_match(code, theirs, own):
            yield Match(theirs, own.name)
            if code.is_set(own):
                yield Match(theirs, own.name, saturated=True)


def possible_terms(code: Code, task: Task, role: Role, keywords: Sequence[str]) -> Iterator[Term]:
    variables = [one for one in node_variables(code, [role]) if one.role == role]
    for variable in variables:
        yield Term("copy", (variable.name,))
        if code.is_set(variable):
            yield Term("any", (variable.name,))
        if task.has_world:
            yield from (Term(kind, (variable.name,)) for kind in ("successors", "predecessors"))
    pairs = [(a.name, b.name) for a, b in combinations(variables, 2) if _can_match(code, a, b)]
    yield from (Term("both", pair) for pair in pairs)
    yield from (Term("node", part=part) for part in range(len(task.layout.parts)))
    gathered = [(one.name,) for line in code.lines for one in line.made if one.role == role]
    for word, used in product(keywords, [(), *gathered, *pairs]):
        yield Term("keyword", used, word)


def plainness_of(options: Sequence[Condition | Term]) -> Float[Tensor, " option"]:
    """From 0 to 1. Of two options that explain as much, the plainer is chosen."""

    def of(option: Condition | Term) -> float:
        match option:
            case Match(its, mine):
                return 0.95 ** ((its.name != TOKEN) + (mine != TOKEN) + 2 * option.saturated)
            case Term(kind, variables):
                gathered = len(set(variables) - {TOKEN})
                return {"both": 0.6, "any": 0.9}.get(kind, 1) * 0.97**gathered
        return 0.98 if isinstance(option, Back) else 1

    return torch.tensor([of(one) for one in options])


def _can_match(code: Code, *variables: Variable) -> bool:
    """Whether they hold the same part of a node's name."""
    return len({code.lineage(variable)[-1].role.part for variable in variables}) == 1


_ROWS = 900
_CELLS = 30_000_000
"""The most numbers in the features of one fit."""
_CONDITION_PRICE, _TERM_PRICE = 0.01, 0.001
_TERMS, _SURE = 10, 12.0
_LEAST_LOOKED, _LEAST_GATHERED = 0.02, 0.04
_RARE = 0.005
"""A role gets no output, and a keyword no term, below this share of the steps."""
_ALIKE = 0.9
"""The cosine from which two variables count as the same."""


class Breadth(NamedTuple):
    """The most that one line may have of each."""

    conditions: int
    compared: int
    """Variables of the tokens looked at, among which its matches are sought."""
    gathers: int


NARROW, WIDE = Breadth(7, 8, 5), Breadth(9, 16, 6)


class _Rows:
    """A sample of the tokens of one role, from all batches and runs."""

    def __init__(self, unit: Unit, machines: Sequence[tuple[Observed, Machine]]) -> None:
        self.role, self.there = unit.role, [one for one in machines if unit in one[0].attention]
        real = [
            (seen.batch.positions[unit.role] >= 0).expand(seen.batch.runs, -1, -1)
            for seen, _ in self.there
        ]
        share, rng = _ROWS / sum(int(one.sum()) for one in real), torch.Generator().manual_seed(0)
        drawn = [one & (torch.rand(one.shape, generator=rng) < share) for one in real]
        self._picks = [(one.shape, one.nonzero(as_tuple=True)) for one in drawn]
        self.attention = self.table(lambda seen, _: seen.attention[unit])
        self.hidden = self.table(lambda seen, _: seen.batch.hidden(self.role), ABSENT)

    def table(
        self, cells: Callable[[Observed, Machine], Tensor], filler: float = 0
    ) -> Float[Tensor, "row option"]:
        parts = [
            cells(*one).expand(*shape, -1)[picks]
            for one, (shape, picks) in zip(self.there, self._picks, strict=True)
        ]
        width = max(part.shape[1] for part in parts)
        return torch.cat([F.pad(part, (0, width - part.shape[1]), value=filler) for part in parts])

    def feature(self, condition: Condition) -> Float[Tensor, "row key"]:
        return self.table(lambda _, machine: machine.feature(self.role, condition))

    def looked(self, role: Role) -> float:
        return float((self.attention * self.feature(HasRole(role))).sum(1).mean())

    def value(self, name: str) -> Float[Tensor, "row slot"]:
        return self.table(lambda _, machine: machine.values[Variable(self.role, name)])


class _Drafter:
    def __init__(self, observed: Sequence[Observed], breadth: Breadth) -> None:
        self.breadth = breadth
        self.machines = [(seen, Machine(seen.batch)) for seen in observed]
        self.task = observed[0].batch.task
        self.roles = list(dict.fromkeys(role for seen in observed for role in seen.batch.positions))
        self.steps = Counter[Role]()
        for seen in observed:
            self.steps.update({role: len(some.cases) for role, some in seen.batch.steps.items()})
        self.code = Code()
        self._amounts: dict[Variable, float] = {}
        """The mean total weight of each gathered variable."""
        self._of_rules: dict[str, str] = {}
        """The variable for each set of a rule whose line is written from it."""
        self._names = (f"v{number}" for number in count())

    def add_line(self, unit: Unit) -> None:
        rows = _Rows(unit, self.machines)
        known = node_variables(self.code, self.roles, min(unit.heads).layer)
        looked = {role: rows.looked(role) for role in self.roles}
        offered = [one for one in known if looked[one.role] >= _LEAST_LOOKED]
        offered.sort(key=lambda one: -looked[one.role] * self._amounts.get(one, 1))
        del offered[self.breadth.compared :]
        mine = [one for one in known if one.role == unit.role]
        line = Line(*unit, self._conditions(rows, offered, mine))
        backs = (one.places for one in line.conditions if isinstance(one, Back) and one.weight > 0)
        if (
            unit.role.is_listed
            and not line.matches
            and max(backs, default=0) < len(self.task.layout.edge)
        ):
            offered = [one for one in offered if one.role != unit.role]  # it has those already
        # What a line gathers from a keyword is its attention there, which an output may use.
        keywords = [role for role in self.roles if role.is_keyword and unit.role in self.steps]
        rests = [Variable(role) for role in keywords if looked[role] >= _LEAST_GATHERED]
        of_nodes = tuple(Gather(next(self._names), of) for of in offered)
        of_rests = tuple(Gather(next(self._names), of) for of in rests)
        for _, machine in self.machines:
            machine.run_line(replace(line, gathers=of_nodes + of_rests))
        kept = self._worth_keeping(replace(line, gathers=of_nodes), rows)[: self.breadth.gathers]
        self.code = Code((*self.code.lines, replace(line, gathers=kept + of_rests)))

    def add_rule(self, rule: Rule) -> None:
        """A looped head is idle in most loops, so its line is written from its rule, and not fitted.

        It looks at each role whose tokens hold both ends of an edge, and rests on itself if none fits.
        """
        # The fullest variable wins. A token's own node gives way only to one that is well copied.
        known = sorted(
            node_variables(self.code, self.roles), key=lambda v: self._amounts.get(v, 0.5)
        )
        copied = (one for one in known if one.name not in self._of_rules.values())
        held = {(one.role, self.code.lineage(one)[-1].role.name): one for one in copied}
        own = [one for one in reversed(known) if one.role == rule.role]
        rows, conditions = _Rows(rule.unit, self.machines), list[Condition]()
        roles = [role for role in self.roles if all((role, end) in held for end in OPPOSITE)]
        roles = [role for role in roles if rows.looked(role) >= _LEAST_LOOKED]
        for role, match in product(roles, rule.matches):
            nodes = rule.walks_from or match.nodes
            made = (
                v
                for v in own
                if self._of_rules.get(nodes) in {x.name for x in self.code.lineage(v)}
            )
            mine = next(made, held.get((rule.role, nodes), Variable(rule.role))).name
            step = Match(held[role, match.end], mine, True, -_SURE if match.negated else _SURE)
            conditions.append(replace(step, kind="walk") if rule.walks_from else step)
        asked = sum(not (one.is_preference or one.matches[0].negated) for one in rule.filters)
        conditions.append(Back(0, (asked - 0.5) * _SURE))
        self._of_rules |= {keep.name: next(self._names) for keep in rule.keeps}
        gathers = (
            Gather(self._of_rules[k.name], held[r, k.end]) for k, r in product(rule.keeps, roles)
        )
        line = Line(*rule.unit, tuple(conditions), tuple(gathers))
        for _, machine in self.machines:
            machine.run_line(line)
        self.code = Code((*self.code.lines, line))

    def _conditions(
        self, rows: _Rows, its: Sequence[Variable], mine: Sequence[Variable]
    ) -> tuple[Condition, ...]:
        possible = list(possible_conditions(self.code, self.task, self.roles, its, mine))
        every = 1 + len(possible) * rows.attention.numel() // _CELLS
        features = torch.stack([rows.feature(one)[::every].clone() for one in possible])
        seen, most = (rows.attention[::every], rows.hidden[::every]), self.breadth.conditions
        weights = sparse_fit(features, *seen, plainness_of(possible), _CONDITION_PRICE, most)
        return tuple(replace(possible[n], weight=weight) for n, weight in weights.items())

    def _worth_keeping(self, line: Line, rows: _Rows) -> tuple[Gather, ...]:
        """The fullest variables first, but not those that only hand back what the line asked for."""
        amounts = {}
        for gather in line.gathers:
            value = rows.value(gather.name)
            asked = (rows.value(one.mine).flatten() for one in line.matches if one.its == gather.of)
            if all(F.cosine_similarity(value.flatten(), one, 0) < _ALIKE for one in asked):
                amounts[gather] = float(value.sum(1).mean())
                self._amounts[Variable(line.role, gather.name)] = amounts[gather]
        fullest = sorted(amounts, key=lambda one: -amounts[one])
        return tuple(one for one in fullest if amounts[one] >= _LEAST_GATHERED)

    def output(self, role: Role) -> Output:
        there, vocab = [one for one in self.machines if role in one[0].batch.steps], self.task.vocab
        logits = [seen.logits[:, seen.batch.steps[role].numbers] for seen, _ in there]
        said = torch.cat([one.flatten(0, 1) for one in logits]).softmax(-1)
        common = (said.mean(0) > _RARE).nonzero()[:, 0].tolist()
        keywords = [vocab.words[token] for token in common if vocab.is_keyword(token)]
        possible = list(possible_terms(self.code, self.task, role, keywords))
        every = 1 + len(possible) * said.numel() // _CELLS

        def feature(term: Term) -> Float[Tensor, "row vocab"]:
            parts = (one.term(role, term).expand(seen.batch.runs, -1, -1) for seen, one in there)
            return torch.cat([part.flatten(0, 1) for part in parts])[::every].clone()

        features, plainness = torch.stack([*map(feature, possible)]), plainness_of(possible)
        said = said[::every]
        weights = sparse_fit(features, said, torch.zeros_like(said), plainness, _TERM_PRICE, _TERMS)
        return Output(role, tuple(replace(possible[n], weight=w) for n, w in weights.items()))


def draft(
    observed: Sequence[Observed], units: Sequence[Unit], looped: Sequence[Rule], breadth: Breadth
) -> Code:
    """Lines go by layer, but a walk at the query comes before the answer's, which may copy from it."""
    drafter, rules = _Drafter(observed, breadth), {rule.unit: rule for rule in looped}

    def order(unit: Unit) -> tuple[bool, int, Head]:
        is_late = bool(rules) and unit.role.segment == "answer"
        return is_late, list(rules).index(unit) if unit in rules else -1, min(unit.heads)

    for unit in sorted(units, key=order):
        if unit in rules:
            drafter.add_rule(rules[unit])
        else:
            drafter.add_line(unit)
    common = [role for role, n in drafter.steps.items() if n >= _RARE * drafter.steps.total()]
    return replace(drafter.code, outputs=tuple(map(drafter.output, common)))
