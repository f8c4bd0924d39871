"""Counts the answers that fall short of the best by kind, and keeps a few of each kind to show.

An answer can leave the best ones at one step, and become wrong only later or never: a detour still
reaches the goal. So a kind names both. `first_mistake` finds the step that is not the best, and
`explain_slip` the token that made the answer wrong.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphmech.measurements import Findings, Table
from graphmech.measurements.blocks import Block, Grid, Heading
from graphmech.tasks import Example, Task
from graphmech.tasks.mistakes import WRONG_SCRATCHPAD, explain_slip, first_mistake

_SHOWN_PER_KIND = 3
_STILL_RIGHT = "nothing: it is right, though not the best"


class _Kind(NamedTuple):
    first_mistake: str
    """The first step that is not the best, such as "detour"."""
    outcome: str
    """What made the answer wrong, such as "unlisted edge"."""


def tables(task: Task, answered: Sequence[Example]) -> dict[str, Table]:
    """Returns a table that counts each kind of mistake, and a table of explained wrong answers."""
    decode = task.vocab.decode
    by_kind: dict[_Kind, Table] = defaultdict(list)
    for example in answered:
        if mistake := first_mistake(task, example):
            outcome, why = _outcome_and_explanation(task, example)
            row = {"prompt": decode(example.prompt), "answer": decode(example.answer), "why": why}
            by_kind[_Kind(mistake.error, outcome)].append(row)

    # Wrong answers come before right ones, and common kinds before rare ones.
    kinds = sorted(by_kind, key=lambda kind: (kind.outcome == _STILL_RIGHT, -len(by_kind[kind])))
    counts: Table = []
    wrong_answers: Table = []
    for kind in kinds:
        rows = by_kind[kind]
        counts.append({"first": kind.first_mistake, "outcome": kind.outcome, "answers": len(rows)})
        wrong_answers += [row for row in rows[:_SHOWN_PER_KIND] if row["why"]]
    return {"mistakes": counts, "wrong_answers": wrong_answers}


def _outcome_and_explanation(task: Task, answered: Example) -> tuple[str, str]:
    """Returns what made an answer wrong, and an explanation, which is empty if no token is to blame.

    For example: `("unlisted edge", "4→2 is not listed; 5 would be right")`.
    """
    if task.is_right(answered):
        return _STILL_RIGHT, ""
    slip = explain_slip(task, answered)
    if slip is None:
        return "no end", ""
    if slip.kind == WRONG_SCRATCHPAD:  # only the path is graded, so it holds what made it wrong
        on_path = explain_slip(task.plain, task.as_plain(answered))
        return on_path.kind if on_path else "no end", slip.why
    return slip.kind, slip.why


def section(findings: Findings) -> Iterator[Block]:
    """Yields both tables for the report, unless there were no mistakes."""
    counts = findings.table("mistakes")
    if counts.empty:
        return
    yield Heading("Where it fails, by kind")
    rows = [
        [row.first.capitalize(), row.outcome.capitalize(), int(row.answers)]
        for row in counts.itertuples()
    ]
    header = ["First step that is not the best", "What made it wrong", "Answers"]
    yield Grid("mistakes", header, rows)

    wrong_answers = findings.table("wrong_answers")
    if not wrong_answers.empty:
        rows = [
            [f"`{row.prompt}`", f"`{row.answer}`", row.why] for row in wrong_answers.itertuples()
        ]
        yield Grid("wrong-answers", ["Prompt", "The model's answer", "Why it is wrong"], rows)
