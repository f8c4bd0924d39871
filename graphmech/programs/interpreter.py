"""Runs a program on a batch of prompts. It is differentiable in the weights."""

from collections import defaultdict
from functools import lru_cache, reduce
from operator import add, mul

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.programs.batch import Batch
from graphmech.programs.language import Back, Code, Condition, HasRole, Line, Match, Term, Variable
from graphmech.tasks import Role, Task

TRACE = 0.05
"""A saturated copy is tanh(weight / TRACE), so it counts a node from about this weight."""
Value = Float[Tensor, "run case column slot"]
Weights = Float[Tensor, "weight case"]
"""Each case has its own copy, so that one backward pass gives each case's gradient."""


def saturated(value: Tensor) -> Tensor:
    return (value / TRACE).tanh()


@lru_cache(maxsize=4)
def recalled(task: Task, neighbours: str) -> Float[Tensor, "neighbour token"]:
    """The world's edges between tokens, as a sparse matrix.

    Where nodes share a token, an entry is the share of their pairs that an edge joins.
    """
    names = torch.zeros(task.world.size, len(task.vocab))
    names.scatter_(1, torch.tensor(task.layout.names), 1)
    names = (names / names.sum(0).clamp(min=1)).to_sparse()
    edges = torch.zeros(task.world.size, task.world.size)
    edges[tuple(torch.tensor(list(task.world.graph.index)).T)] = 1
    by_token = names.T @ (names.T @ edges).T
    return (by_token if neighbours == "successors" else by_token.T).to_sparse()


class Machine:
    """The variables of one batch, as lines are run one after another."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.values: dict[Variable, Value] = {
            Variable(role): nodes for role, nodes in batch.own_nodes.items()
        }

    def feature(self, role: Role, condition: Condition) -> Float[Tensor, "#run case #column key"]:
        """The condition's value for each token of the role and each token that it may look at."""
        batch = self.batch
        match condition:
            case Back(places):
                return (batch.distances(role) == places).float()[None]
            case HasRole(other) if other in batch.positions:
                ones = torch.ones(batch.positions[other][None, :, None].shape)
                return batch.over_keys(other, ones)
            case Match(its) if its in self.values:
                return batch.over_keys(its.role, self._matched(role, condition))
        return torch.zeros(1, len(batch), 1, batch.keys.shape[1])

    def _matched(self, role: Role, match: Match) -> Float[Tensor, "run case column key_of_role"]:
        mine = self.values[Variable(role, match.mine)]
        return (saturated(mine) if match.saturated else mine) @ self.values[match.its].mT

    def attention(self, line: Line, weights: Weights) -> Float[Tensor, "#run case column key"]:
        scores, matches = self.batch.hidden(line.role)[None], defaultdict(list)
        for condition, weight in zip(line.conditions, weights[..., None, None], strict=True):
            if not isinstance(condition, Match):
                scores = scores.addcmul(weight, self.feature(line.role, condition))
            elif condition.its in self.values:
                matches[condition.its.role].append(weight * self._matched(line.role, condition))
        # Matches go last, since only they differ between runs.
        for role, parts in matches.items():
            scores = scores + self.batch.over_keys(role, reduce(add, parts))
        return scores.softmax(-1)

    def run_line(self, line: Line, weights: Weights | None = None) -> None:
        if line.role not in self.batch.positions:
            return
        if weights is None:
            weights = torch.tensor([condition.weight for condition in line.conditions]).view(-1, 1)
        made = self._walked(line, weights) if line.walks_from else self._gathered(line, weights)
        swapped = self.batch.swapped(line.unit)
        for name, value in made.items():
            own = value if swapped is None else value.lerp(value[1], swapped[..., None, None])
            self.values[Variable(line.role, name)] = own

    def _gathered(self, line: Line, weights: Weights) -> dict[str, Value]:
        attention, nothing = self.attention(line, weights), 0 * self.values[Variable(line.role)]
        made = dict.fromkeys((name for name, _ in line.gathers), nothing)
        for name, of in (gather for gather in line.gathers if gather.of in self.values):
            made[name] = made[name] + attention[..., self.batch.spans[of.role]] @ self.values[of]
        return made

    def _walked(self, line: Line, weights: Weights) -> dict[str, Value]:
        frontier = Variable(line.role, str(line.walks_from))
        seed = reached = self.values[frontier]
        for _ in line.heads:
            [(name, self.values[frontier])] = self._gathered(line, weights).items()
            reached = reached + self.values[frontier]
        self.values[frontier] = seed
        return {name: reached}

    def term(self, role: Role, term: Term) -> Float[Tensor, "#run step vocab"]:
        """What the term adds to each token's score, before its weight."""
        task, (cases, columns, _) = self.batch.task, self.batch.steps[role]
        slots, size = self.batch.slots[cases], len(task.vocab)
        values = [self.values[Variable(role, name)][:, cases, columns] for name in term.variables]
        if term.kind in ("keyword", "node"):
            raised = torch.zeros(1, len(slots), size)
            if term.word is None:
                raised[..., [tokens[term.part] for tokens in task.layout.names]] = 1
            else:
                raised[..., task.vocab.keyword(term.word)] = 1
            return raised * reduce(mul, values).sum(-1, True) if values else raised
        held = reduce(mul, map(saturated, values) if term.kind in ("any", "both") else values)
        spread = held.new_zeros(*held.shape[:2], size + 1)
        spread = spread.scatter_add(2, slots.expand_as(held), held)[..., :size]
        if term.recalls:
            return (recalled(task, term.kind) @ spread.flatten(0, 1).T).T.reshape(spread.shape)
        return spread

    def run(self, code: Code, weights: Weights | None = None) -> Float[Tensor, "run step vocab"]:
        """The logits. `weights` take the place of the program's own."""
        batch = self.batch
        if weights is None:
            weights = torch.tensor(code.weights).view(-1, 1).expand(-1, len(batch))
        sizes = [len(line.conditions) for line in code.lines]
        parts = weights.split(sizes + [len(output.terms) for output in code.outputs])
        for line, part in zip(code.lines, parts, strict=False):
            self.run_line(line, part)
        logits = torch.zeros(batch.runs, int(batch.asked.sum()), len(batch.task.vocab))
        for output, part in zip(code.outputs, parts[len(code.lines) :], strict=True):
            if (steps := batch.steps.get(output.role)) and output.terms:
                terms = (self.term(output.role, term) for term in output.terms)
                logits[:, steps.numbers] = sum(map(mul, part[:, steps.cases, None], terms))
        return logits
