"""The answers that fall short of the best, counted by kind, with a few of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from graphmech.measurements.blocks import Block, Grid, Heading
from graphmech.measurements.findings import Findings
from graphmech.measurements.tally import Table
from graphmech.tasks.example import Example
from graphmech.tasks.mistakes import explain_slip, first_mistake
from graphmech.tasks.task import Task

_SHOWN_OF_A_KIND = 3


def tables(task: Task, answered: Sequence[Example]) -> dict[str, Table]:
    kinds = defaultdict[tuple[str, bool], list[Example]](list)
    for one in answered:
        if mistake := first_mistake(task, one):
            kinds[mistake.error, task.is_right(one)].append(one)
    counts, shown, decode = Table(), Table(), task.vocab.decode
    for (kind, is_right), some in sorted(
        kinds.items(), key=lambda item: (item[0][1], -len(item[1]))
    ):
        counts.append({"kind": kind, "correct": is_right, "answers": len(some)})
        for one in some[:_SHOWN_OF_A_KIND]:
            if slip := explain_slip(task, one):
                shown.append(
                    {"prompt": decode(one.prompt), "answer": decode(one.answer), "why": slip.why}
                )
    return {"mistakes": counts, "wrong_answers": shown}


def section(found: Findings) -> Iterator[Block]:
    if (kinds := found.table("mistakes")).empty:
        return
    yield Heading("Where it goes wrong")
    rows = [
        [kind.capitalize(), "right, but not the best" if is_right else "wrong", int(count)]
        for kind, is_right, count in kinds.itertuples(index=False)
    ]
    yield Grid("mistakes", ["First step that is not the best", "The answer is", "Answers"], rows)
    if len(shown := found.table("wrong_answers")):
        rows = [[f"`{one.prompt}`", f"`{one.answer}`", one.why] for one in shown.itertuples()]
        yield Grid("wrong-answers", ["Prompt", "The model's answer", "Why it is wrong"], rows)
