"""A first program, from convex fits: each line to its head's attention, and outputs to the model's."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, count, product

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from graphmech.programs.batch import ABSENT
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import (
    TOKEN,
    Back,
    Code,
    Condition,
    Gather,
    HasRole,
    Line,
    Match,
    Output,
    Term,
    Unit,
    Variable,
)
from graphmech.programs.observing import Observed
from graphmech.programs.regression import sparse_fit
from graphmech.programs.roles import EDGE_KINDS, holds_nodes, is_keyword, kind_of, part_of

_ROWS = 900
_CELLS = 30_000_000
"""The most numbers in the features of one fit."""
_CONDITIONS, _CONDITION_PRICE = 7, 0.01
_TERMS, _TERM_PRICE = 10, 0.001
_OFFERED, _GATHERS = 8, 3
"""The most variables that a line may compare, and gather, for each token of a node's name."""
_LEAST_LOOKED, _LEAST_GATHERED = 0.02, 0.04
_RARE = 0.005
"""A role gets no output if fewer steps than this share follow it."""
_ALIKE = 0.9
"""The cosine from which two variables count as the same."""


def _plainness(options: Sequence[Condition | Term]) -> Float[Tensor, " option"]:
    def of(option: Condition | Term) -> float:
        match option:
            case Match(its, mine):
                return 0.95 ** ((its.name != TOKEN) + (mine != TOKEN) + 2 * option.saturated)
            case Term(kind, variables):
                return {"both": 0.6, "any": 0.9}.get(kind, 1) * 0.97 ** len(
                    set(variables) - {TOKEN}
                )
        return 0.98 if isinstance(option, Back) else 1

    return torch.tensor([of(one) for one in options])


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

    def value(self, name: str) -> Float[Tensor, "row slot"]:
        return self.table(lambda _, machine: machine.values[Variable(self.role, name)])


class Draft:
    def __init__(self, observed: Sequence[Observed]) -> None:
        self.machines = [(seen, Machine(seen.batch)) for seen in observed]
        self.task = observed[0].batch.task
        self.roles = list(dict.fromkeys(role for one in observed for role in one.batch.positions))
        self.lines: list[Line] = []
        self._amounts: dict[Variable, float] = {}
        """The mean total weight of each gathered variable."""
        self._names = (f"v{number}" for number in count())

    def code(self, units: Sequence[Unit]) -> Code:
        for unit in sorted(units, key=lambda unit: min(unit.heads)):
            self.lines.append(self._line(unit))
        steps = Counter[str]()
        for seen, _ in self.machines:
            steps.update({role: len(some.cases) for role, some in seen.batch.steps.items()})
        asking = [role for role, n in steps.items() if n >= _RARE * steps.total()]
        return Code(tuple(self.lines), tuple(map(self._output, asking)))

    def _variables(self, before: int | None = None) -> list[Variable]:
        """Those that hold nodes, and that are there before a layer."""
        early = (one for one in self.lines if before is None or min(one.heads).layer < before)
        own = [Variable(role) for role in self.roles if holds_nodes(role)]
        return [
            *own,
            *(
                Variable(line.role, name)
                for line in early
                for name, of in line.gathers
                if of.name != TOKEN or holds_nodes(of.role)
            ),
        ]

    def _line(self, unit: Unit) -> Line:
        rows, known = _Rows(unit, self.machines), self._variables(min(unit.heads).layer)
        looked = {
            role: float((rows.attention * rows.feature(HasRole(role))).sum(1).mean())
            for role in self.roles
        }
        offered = [one for one in known if looked[one.role] >= _LEAST_LOOKED]
        offered.sort(key=lambda one: -looked[one.role] * self._amounts.get(one, 1))
        del offered[_OFFERED * self.task.node_width :]
        options = list(self._conditions(offered, [one for one in known if one.role == unit.role]))
        features = torch.stack([rows.feature(one) for one in options])
        weights = sparse_fit(
            features,
            rows.attention,
            rows.hidden,
            _plainness(options),
            _CONDITION_PRICE,
            _CONDITIONS,
        )
        conditions = tuple(replace(options[n], weight=weight) for n, weight in weights.items())
        # What a line gathers from a keyword is its attention there, which an output may use.
        says = any(unit.role in seen.batch.steps for seen, _ in self.machines)
        rests = [
            Variable(one)
            for one in self.roles
            if says and is_keyword(one) and looked[one] >= _LEAST_GATHERED
        ]
        if kind_of(unit.role) in EDGE_KINDS and not any(
            isinstance(one, Match) for one in conditions
        ):
            offered = [one for one in offered if one.role != unit.role]  # it has those already
        gathers = tuple(Gather(next(self._names), of) for of in (*offered, *rests))
        line = Line(*unit, conditions, gathers)
        for _, machine in self.machines:
            machine.run_line(line)
        kept = self._worth_keeping(replace(line, gathers=gathers[: len(offered)]), rows)
        return replace(line, gathers=kept + gathers[len(offered) :])

    def _conditions(self, offered: list[Variable], mine: list[Variable]) -> Iterator[Condition]:
        yield from map(HasRole, self.roles)
        yield from map(Back, range(2 * self.task.node_width + 2))
        code = Code(tuple(self.lines))
        for its, own in product(offered, mine):
            if self._same_part(its, own):
                yield Match(its, own.name)
                if code.is_set(own):
                    yield Match(its, own.name, saturated=True)

    def _same_part(self, *variables: Variable) -> bool:
        """Whether they hold the same part of a node's name. Otherwise they never match."""
        code = Code(tuple(self.lines))
        return len({part_of(code.lineage(one)[-1].role) for one in variables}) <= 1

    def _worth_keeping(self, line: Line, rows: _Rows) -> tuple[Gather, ...]:
        """The fullest variables, but not those that only hand back what the line asked for."""
        amounts = {}
        for gather in line.gathers:
            value = rows.value(gather.name)
            asked = (rows.value(one.mine) for one in line.matches if one.its == gather.of)
            if all(
                F.cosine_similarity(value.flatten(), one.flatten(), 0) < _ALIKE for one in asked
            ):
                amounts[gather] = float(value.sum(1).mean())
                self._amounts[Variable(line.role, gather.name)] = amounts[gather]
        fullest = sorted(amounts, key=lambda one: -amounts[one])[: _GATHERS * self.task.node_width]
        return tuple(one for one in fullest if amounts[one] >= _LEAST_GATHERED)

    def _output(self, role: str) -> Output:
        there = [one for one in self.machines if role in one[0].batch.steps]
        logits = [seen.logits[:, seen.batch.steps[role].numbers] for seen, _ in there]
        said = torch.cat([one.flatten(0, 1) for one in logits]).softmax(-1)
        options = list(self._terms(role, said.mean(0)))
        every = 1 + len(options) * said.numel() // _CELLS

        def feature(term: Term) -> Float[Tensor, "row vocab"]:
            parts = (one.term(role, term).expand(seen.batch.runs, -1, -1) for seen, one in there)
            return torch.cat([part.flatten(0, 1) for part in parts])[::every].clone()

        features, said = torch.stack([feature(term) for term in options]), said[::every]
        weights = sparse_fit(
            features, said, torch.zeros_like(said), _plainness(options), _TERM_PRICE, _TERMS
        )
        return Output(role, tuple(replace(options[n], weight=w) for n, w in weights.items()))

    def _terms(self, role: str, said: Float[Tensor, " vocab"]) -> Iterator[Term]:
        names, vocab = [one.name for one in self._variables() if one.role == role], self.task.vocab
        for name in names:
            yield Term("copy", (name,))
            if Code(tuple(self.lines)).is_set(Variable(role, name)):
                yield Term("any", (name,))
            if self.task.has_world:
                yield from (Term(kind, (name,)) for kind in ("successors", "predecessors"))
        pairs = [
            pair
            for pair in combinations(names, 2)
            if self._same_part(*(Variable(role, name) for name in pair))
        ]
        gathered = [one.name for line in self.lines for one in line.made if one.role == role]
        yield from (Term("both", pair) for pair in pairs)
        yield from (Term("node", part=part) for part in range(self.task.node_width))
        for token in filter(vocab.is_keyword, (said > 0.005).nonzero()[:, 0].tolist()):
            for used in [(), *((name,) for name in gathered), *pairs]:
                yield Term("keyword", used, vocab.words[token])
