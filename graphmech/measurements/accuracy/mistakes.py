"""The answers that fall short of the best, counted by kind, with a few of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from graphmech.measurements import Findings, Table
from graphmech.measurements.blocks import Block, Grid, Heading
from graphmech.tasks import Example, Task
from graphmech.tasks.mistakes import explain_slip, first_mistake

_SHOWN_OF_A_KIND = 3
_STILL_RIGHT = "nothing: it is right, though not the best"


def tables(task: Task, answered: Sequence[Example]) -> dict[str, Table]:
    kinds, decode = defaultdict[tuple[str, str], Table](list), task.vocab.decode
    for one in answered:
        if mistake := first_mistake(task, one):
            slip = None if task.is_right(one) else explain_slip(task, one)
            outcome = _STILL_RIGHT if task.is_right(one) else slip.kind if slip else "no end"
            why = slip.why if slip else ""
            shown = {"prompt": decode(one.prompt), "answer": decode(one.answer), "why": why}
            kinds[mistake.error, outcome].append(shown)
    ordered = sorted(kinds, key=lambda kind: (kind[1] == _STILL_RIGHT, -len(kinds[kind])))
    counts = [{"first": a, "outcome": b, "answers": len(kinds[a, b])} for a, b in ordered]
    few = [answer for kind in ordered for answer in kinds[kind][:_SHOWN_OF_A_KIND] if answer["why"]]
    return {"mistakes": counts, "wrong_answers": few}


def section(found: Findings) -> Iterator[Block]:
    if (kinds := found.table("mistakes")).empty:
        return
    yield Heading("Where it fails, by kind")
    rows = [[a.capitalize(), b.capitalize(), int(n)] for a, b, n in kinds.itertuples(index=False)]
    header = ["First step that is not the best", "What made it wrong", "Answers"]
    yield Grid("mistakes", header, rows)
    if len(shown := found.table("wrong_answers")):
        rows = [[f"`{one.prompt}`", f"`{one.answer}`", one.why] for one in shown.itertuples()]
        yield Grid("wrong-answers", ["Prompt", "The model's answer", "Why it is wrong"], rows)
