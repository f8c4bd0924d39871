"""Programs written by hand, whose results can be worked out without the interpreter."""

from graphmech.programs.language import (
    Back,
    Code,
    Gather,
    HasRole,
    Head,
    Line,
    Match,
    Output,
    Term,
    Variable,
)
from graphmech.tasks.roles import Role

SURE, ROLE = 30.0, Role.stored_as
TARGET, SOURCE = Variable(ROLE("target")), Variable(ROLE("target"), "s")


def line(layer, role, conditions, **gathers):
    made = tuple(Gather(name, of) for name, of in gathers.items())
    return Line((Head(layer, 0),), ROLE(role), tuple(conditions), made)


MERGE = line(0, "target", [Back(1, SURE)], s=Variable(ROLE("source")))
GOAL = line(0, "answer", [HasRole(ROLE("goal"), SURE)], g=Variable(ROLE("goal")))
START = line(1, "'PATH'", [HasRole(ROLE("start"), SURE)], a=Variable(ROLE("start")))
SUCCESSORS = line(1, "answer", [Match(SOURCE, "token", weight=SURE)], f=TARGET)
PREDECESSORS = line(2, "answer", [Match(TARGET, "g", weight=SURE)], b=SOURCE)


def program(*lines, said):
    """It copies the start, ends at the goal, and otherwise says the variables in `said`."""
    terms = (
        *(Term("copy", (name,), weight=SURE) for name in said),
        Term("keyword", ("token", "g"), "<END>", weight=4 * SURE),
    )
    outputs = (
        Output(ROLE("'PATH'"), (Term("copy", ("a",), weight=SURE),)),
        Output(ROLE("answer"), terms),
    )
    return Code((MERGE, GOAL, START, *lines), outputs)


def choosing(*matches, **gathers):
    return line(4, "answer", [Match(*one, weight=SURE) for one in matches], **gathers)


FORWARD = program(SUCCESSORS, choosing((SOURCE, "f", True), (TARGET, "g"), v=SOURCE), said=["v"])
BACKWARD = program(
    PREDECESSORS, choosing((SOURCE, "token"), (TARGET, "b", True), v=TARGET), said=["v"]
)
