"""Joins two lines that turn out to do the same job."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from graphmech.programs.language import Code, Line, Variable


def with_twins_joined(code: Code) -> Iterator[Code]:
    """The program, once for each two lines of which the later repeats the earlier."""
    for first, second in combinations(code.lines, 2):
        shared = {one.of for one in first.gathers} & {one.of for one in second.gathers}
        is_twin = any(_sought(first, of) == _sought(second, of) for of in shared)
        if first.role == second.role and is_twin and len(shared) == len(second.gathers):
            yield _joined(code, first, second)


def _sought(line: Line, of: Variable) -> set[tuple[Variable, str]]:
    return {
        (one.its, one.mine) for one in line.matches if one.weight > 0 and one.its.role == of.role
    }


def _joined(code: Code, first: Line, second: Line) -> Code:
    known = {of: name for name, of in first.gathers}
    joined = replace(
        first,
        heads=first.heads + second.heads,
    )
    lines = tuple(joined if line is first else line for line in code.lines if line is not second)
    names = {Variable(first.role, name): known[of] for name, of in second.gathers}
    return replace(code, lines=lines).renamed(names)
