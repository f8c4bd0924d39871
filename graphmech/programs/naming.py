"""Names for the variables of formulas. A name says where its nodes come from, and claims no more."""

from dataclasses import replace

from graphmech.programs.language import TOKEN, Code, Line, Variable, Weighted
from graphmech.programs.names import identifier


def _origin(code: Code, variable: Variable) -> str:
    return code.lineage(variable)[-1].role.name


def _name(code: Code, line: Line, of: Variable) -> str:
    origin = _origin(code, of)
    if line.walks_from:
        return "reached"
    if of.role.is_keyword and of.name == TOKEN:
        return f"on {origin}"
    sought = [match for match in line.matches if match.weight > 0 and match.its.role == of.role]
    if not of.role.is_listed:
        name = "written" if origin == "answer" else f"{origin}s" if code.is_set(of) else origin
        return name + " if matched" * bool(sought)
    if not sought:
        return origin if line.role.is_listed else f"listed {origin}s"
    mine = (Variable(line.role, match.mine) for match in sought)
    asked = {
        (_origin(code, m.its), _origin(code, own)) for m, own in zip(sought, mine, strict=True)
    }
    if asked == {("source", "answer")} and origin == "target":
        return "successors"
    if asked == {("target", "goal")} and origin == "source":
        return "predecessors"
    return f"found {origin}s"


def named(code: Code) -> Code:
    """With each variable named, and the weightiest parts first."""
    names = dict[Variable, str]()
    for line in code.lines:
        for old, of in dict(line.gathers).items():
            taken = [name for other, name in names.items() if other.role == line.role]
            name = f"{_name(code, line, of)} {code.lineage(of)[-1].role.part}"
            names[Variable(line.role, old)] = identifier(name, [TOKEN, *taken])
    lines = [replace(line, conditions=_by_weight(line.conditions)) for line in code.lines]
    outputs = [
        replace(one, terms=tuple(sorted(_by_weight(one.terms), key=lambda term: term.word or "")))
        for one in code.outputs
    ]
    return Code(tuple(lines), tuple(outputs)).renamed(names)


def _by_weight(parts: tuple[Weighted, ...]) -> tuple[Weighted, ...]:
    return tuple(sorted(parts, key=lambda one: -one.weight))
