"""Drops the weights and lines that are not worth reading.

The loss's curvature says which to try, and how the other weights can make up for them (Hassibi and
Stork's Optimal Brain Surgeon). The loss itself decides.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from statistics import median

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.programs.language import Code, Line, Match, Variable
from graphmech.programs.tuning import Objective, Tuned

_PRICE, _PRICE_RANGE = 0.02, (3e-4, 2e-3)
"""A weight stays if the loss would otherwise rise by this share of itself, within that range."""
_LINE_PRICE, _RECALL_PRICE = 2, 3
"""On top, in weights. A recall term reads as a claim about memory, so it must earn its place."""
_LINES_TRIED = 4

Weights = Float[Tensor, " weight"]
Dropped = Bool[Tensor, " weight"]


def simplified(code: Code, objective: Objective, most_lines: int) -> Code:
    """`most_lines` counts the outputs too."""
    tuned = objective.tuned(code.without_unused(), 3)

    def after(drop: Callable[[_Pruner], None]) -> Tuned:
        drop(pruner := _Pruner(tuned, objective))
        return objective.tuned(pruner.code, 2)

    tuned = _without_twins(after(_Pruner.drop_cheap_parts), objective)
    while tuned.code.lines and len(tuned.code.lines) + len(tuned.code.outputs) > most_lines:
        tuned = after(_Pruner.drop_a_line)
    return after(_Pruner.drop_cheap_parts).code


def _without_twins(tuned: Tuned, objective: Objective) -> Tuned:
    loss = sum(objective.losses(tuned.code))
    for joined in with_twins_joined(tuned.code):
        found = objective.tuned(joined, 2)
        allowed = _price(loss) * (_size(tuned.code) - _size(joined))
        if sum(objective.losses(found.code)) - loss < allowed:
            return _without_twins(found, objective)
    return tuned


def _price(loss: float) -> float:
    return median([_PRICE * loss, *_PRICE_RANGE])


def _size(code: Code) -> int:
    return len(code.weights) + _LINE_PRICE * len(code.lines) + _RECALL_PRICE * sum(code.recalls)


def _resting_on(code: Code) -> Iterator[set[Variable]]:
    """For each weight, the variables that it uses, and those that they are gathered from."""

    def behind(variables: set[Variable]) -> set[Variable]:
        return {one for variable in variables for one in code.lineage(variable)}

    for line in code.lines:
        for one in line.conditions:
            compared = {one.its, Variable(line.role, one.mine)} if isinstance(one, Match) else set()
            yield behind(compared)
    for output in code.outputs:
        for term in output.terms:
            yield behind({Variable(output.role, name) for name in term.variables})


class _Pruner:
    """Sets weights of one program to 0, so that the others keep their places."""

    def __init__(self, tuned: Tuned, objective: Objective) -> None:
        self.whole, self.curvature, self.pulls = tuned
        self.code, self.objective = self.whole, objective
        self.weights = torch.tensor(self.whole.weights).double()
        self.losses = list(objective.losses(self.whole))
        used = list(_resting_on(self.whole))
        self.lines = [
            torch.tensor([not one.isdisjoint(line.made) for one in used])
            for line in self.whole.lines
        ]

    def drop_cheap_parts(self) -> None:
        price = _price(sum(self.losses))
        waiting = [(line, 1 + _LINE_PRICE + int(line.sum())) for line in self.lines]
        singles = torch.eye(len(self.weights), dtype=torch.bool)
        worths = (1 + _RECALL_PRICE * one for one in self.whole.recalls)
        waiting += zip(singles, worths, strict=True)
        while waiting := [one for one in waiting if self.weights[one[0]].any()]:
            costs = [self._made_up_for(dropped)[1] / worth for dropped, worth in waiting]
            if min(costs) > price:
                return
            dropped, _ = waiting.pop(costs.index(min(costs)))
            for weights in self._ways_without(dropped):
                allowed = price * (_size(self.code) - _size(self._code(weights)))
                if losses := self._losses(weights, allowed):
                    self._accept(weights, losses)
                    break

    def drop_a_line(self) -> None:
        likely = sorted(self.lines, key=lambda one: self._made_up_for(one)[1])
        best: tuple[Weights, list[float]] | None = None
        for number, dropped in enumerate(likely):
            for weights in self._ways_without(dropped)[: 2 if number < _LINES_TRIED else 1]:
                allowed = sum(best[1]) - sum(self.losses) if best else math.inf
                if losses := self._losses(weights, allowed):
                    best = weights, losses
        assert best
        self._accept(*best)

    def _made_up_for(self, dropped: Dropped) -> tuple[Weights, float]:
        """The best weights without these, and the rise in the loss, both to second order."""
        free, change = (self.weights != 0) & ~dropped, -self.weights * dropped
        rows = self.curvature[free]
        change[free] = -torch.linalg.solve(rows[:, free], rows @ change)
        rise = change @ self.curvature @ change - (self.pulls * change.square())[dropped].sum()
        return self.weights + change, float(rise / 2)

    def _ways_without(self, dropped: Dropped) -> tuple[Weights, Weights]:
        """Far from where it was taken, the curvature can mislead."""
        return self._made_up_for(dropped)[0], self.weights * ~dropped

    def _code(self, weights: Weights) -> Code:
        return self.whole.with_weights(weights.tolist()).without_unused()

    def _losses(self, weights: Weights, allowed: float) -> list[float] | None:
        """None once the loss has risen by more than is allowed."""
        found: list[float] = []
        for loss in self.objective.losses(self._code(weights)):
            found.append(loss)
            slack = 1 if len(found) == len(self.losses) else 1.5
            if len(found) > 1 and sum(found) - sum(self.losses[: len(found)]) > slack * allowed:
                return None
        return found

    def _accept(self, weights: Weights, losses: list[float]) -> None:
        self.code, self.losses = self._code(weights), losses
        kept = {line.unit for line in self.code.lines}
        alive = [line.unit in kept for line in self.whole.lines for _ in line.conditions]
        self.weights = weights * torch.tensor(alive + [True] * (len(weights) - len(alive)))


def with_twins_joined(code: Code) -> Iterator[Code]:
    """The program, once for each two lines of which the later repeats the earlier."""
    for first, second in combinations(code.lines, 2):
        shared = {gather.of for gather in first.gathers} & {gather.of for gather in second.gathers}
        is_twin = any(_sought(first, of) == _sought(second, of) for of in shared)
        if first.role == second.role and is_twin and len(shared) == len(second.gathers):
            yield _joined(code, first, second)


def _sought(line: Line, of: Variable) -> set[tuple[Variable, str]]:
    return {
        (one.its, one.mine) for one in line.matches if one.weight > 0 and one.its.role == of.role
    }


def _joined(code: Code, first: Line, second: Line) -> Code:
    known = {of: name for name, of in first.gathers}
    joined = replace(first, heads=first.heads + second.heads)
    lines = tuple(joined if line is first else line for line in code.lines if line is not second)
    names = {Variable(first.role, name): known[of] for name, of in second.gathers}
    return replace(code, lines=lines).renamed(names)
