"""Programs written by hand, whose results can be worked out without the interpreter."""

import runpy

import pytest

from graphmech.api.program import Program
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
from graphmech.programs.script import script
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


def assert_program_py_computes_the_same(record, task, examples, folder):
    """By its rules and by its formulas. Its rules are the very text that is printed."""
    ours, text = Program(task, record.code, record.rules), script(record.code, record.rules, task)
    (folder / "program.py").write_text(text, "utf-8")
    theirs = runpy.run_path(str(folder / "program.py"))
    assert str(ours).split("\n\n\n")[0] in text
    for example in examples:
        for place in range(len(example.answer) - len(task.layout.end[1:])):
            prompt = task.vocab.decode(example.prompt + example.answer[:place])
            assert theirs["say"](prompt) == ours.say(prompt), prompt
            likeliest, all_of_them = ours.predict(prompt), theirs["predict"](prompt)
            assert {one: all_of_them[one] for one in likeliest} == pytest.approx(
                likeliest, abs=1e-4
            )
