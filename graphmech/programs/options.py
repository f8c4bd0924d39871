"""The conditions and terms that a fit may choose from, given the lines so far."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.programs.language import TOKEN, Back, Code, Condition, HasRole, Match, Term, Variable
from graphmech.tasks.roles import Role
from graphmech.tasks.task import Task


def node_variables(code: Code, roles: Sequence[Role], before: int | None = None) -> list[Variable]:
    """Those that hold nodes, and that are there before a layer."""
    early = (line for line in code.lines if before is None or min(line.heads).layer < before)
    known = [*map(Variable, roles), *(variable for line in early for variable in line.made)]
    return [one for one in known if code.lineage(one)[-1].role.holds_nodes]


def conditions(
    code: Code, task: Task, roles: Sequence[Role], its: Sequence[Variable], mine: Sequence[Variable]
) -> Iterator[Condition]:
    yield from map(HasRole, roles)
    yield from map(Back, range(len(task.layout.edge + task.layout.between_edges) + 1))
    for theirs, own in product(its, mine):
        if _can_match(code, theirs, own):
            yield Match(theirs, own.name)
            if code.is_set(own):
                yield Match(theirs, own.name, saturated=True)


def terms(code: Code, task: Task, role: Role, keywords: Sequence[str]) -> Iterator[Term]:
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


def plainness(options: Sequence[Condition | Term]) -> Float[Tensor, " option"]:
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
