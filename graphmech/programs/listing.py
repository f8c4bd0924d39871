"""Formulas as text, such as `at answer: successors = target.token by 6.8 (target.source is current)`."""

import re
import textwrap
from collections.abc import Iterable

from graphmech.programs import language
from graphmech.programs.language import Back, Code, Condition, HasRole, Line, Output, Term, Variable
from graphmech.programs.names import heads_of, shown
from graphmech.tasks import Role

_WIDTH = 100
_GLUE = "\N{NO-BREAK SPACE}"
"""Keeps a weight with its condition when a formula is wrapped."""


def formulas(code: Code) -> list[str]:
    lines = [f"{heads_of(line.heads)} {_of_line(code, line)}" for line in code.lines]
    return lines + list(map(_of_output, code.outputs))


def listing(code: Code) -> str:
    rows = (
        textwrap.fill(f"{number:>2}. {formula}", _WIDTH, subsequent_indent=" " * 8)
        for number, formula in enumerate(formulas(code), start=1)
    )
    return "\n".join(rows).replace(_GLUE, " ")


def _sum(parts: Iterable[tuple[float, str]]) -> str:
    """`6.8 a - 1.2 b`."""
    signed = (f"{'-' if weight < 0 else '+'} {abs(weight)} {what}" for weight, what in parts)
    return " ".join(one.replace(" ", _GLUE) for one in signed).removeprefix(f"+{_GLUE}")


def _role(role: Role) -> str:
    return shown(role.name) if role.is_keyword else re.sub("[#@ ]", "_", role)


def _its(variable: Variable) -> str:
    return f"{_role(variable.role)}.{variable.name}"


def _mine(role: Role, name: str) -> str:
    is_current = name == language.TOKEN and role.name == "answer"
    return "_".join(["current", *role.part.split()]) if is_current else name


def _of_line(code: Code, line: Line) -> str:
    def condition(one: Condition) -> str:
        if isinstance(one, HasRole):
            return f"(is {_role(one.role)})"
        if isinstance(one, Back):
            return f"({one.places} back)" if one.places else "(itself)"
        mine = "frontier" if line.walks_from else _mine(line.role, one.mine)
        verb = "in" if one.saturated or code.is_set(Variable(line.role, one.mine)) else "is"
        return f"({_its(one.its)} {verb} {f'any({mine})' if one.saturated else mine})"

    names = ", ".join(line.summed)
    gathered = ", ".join(" + ".join(map(_its, some)) for some in line.summed.values())
    if line.walks_from:
        gathered = f"a walk from {_mine(line.role, line.walks_from)} to {gathered}"
    scores = _sum((one.weight, condition(one)) for one in line.conditions)
    return f"at {_role(line.role)}: {names} = {gathered} {f'by {scores}' if scores else 'evenly'}"


def _of_output(output: Output) -> str:
    def term(one: Term) -> str:
        names = [_mine(output.role, name) for name in one.variables]
        if one.word is not None:
            return shown(one.word) + f" ({' matches '.join(names)})" * bool(names)
        if one.kind == "node":
            return f"every_part_{one.part + 1}" if one.part else "every_node"
        if one.kind == "copy":
            return names[0]
        return f"{'recalled_' * one.recalls}{one.kind}({', '.join(names)})"

    return f"at {_role(output.role)}: say {_sum((one.weight, term(one)) for one in output.terms)}"
