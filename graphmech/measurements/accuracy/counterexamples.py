"""Finds a smallest prompt that the model gets wrong, by shrinking the smallest graphs that it fails on.

A shrunk prompt is smallest in that the model is right, or the question is lost, without any one of its
edges. `explorer/counterexamples.py` draws it for the report.
"""

import random
from collections.abc import Iterator, Sequence

from graphmech.measurements import Findings, Subject, Table
from graphmech.measurements.accuracy.splits import Condition
from graphmech.measurements.blocks import Block, Drawn, Heading
from graphmech.measurements.findings import MIN_CASES
from graphmech.tasks import Example
from graphmech.tasks.mistakes import explain_slip
from graphmech.theories.shrinking import shrink
from graphmech.words import counted

TABLE = "smallest_failures"
_SHRUNK = 3
"""So many wrong answers are shrunk. That takes an answer of the model for each edge that is tried."""


def table(subject: Subject, answered: Sequence[Example], condition: Condition | None) -> Table:
    """Returns a row for the smallest failure, and one for the smallest that meets the condition.

    `condition` says on which graphs the wrong answers gather, as in "the graph has a cycle", if
    `failures.py` found that. The second row is left out if the first meets it too.
    """
    task = subject.task
    wrong = [example for example in answered if not task.is_right(example)]
    right_count = len(answered) - len(wrong)
    # If nearly every answer is wrong, no single failure is of interest.
    is_hardly_ever_right = right_count < MIN_CASES and right_count < len(wrong)
    if not wrong or is_hardly_ever_right or not task.format.lists_edges:
        return []
    wrong.sort(key=lambda example: len(example.graph.edges))
    shrunk = [_shrunk(subject, example, None) for example in wrong[:_SHRUNK]]
    smallest = min(shrunk, key=lambda example: len(example.graph.edges))
    rows = [_row(subject, smallest, None)]
    if condition and not condition.holds_for(_solved(subject, smallest)):
        meeting = (example for example in wrong if condition.holds_for(_solved(subject, example)))
        smallest_meeting = _shrunk(subject, next(meeting), condition)
        rows.append(_row(subject, smallest_meeting, condition))
    return rows


def _solved(subject: Subject, example: Example) -> Example:
    return subject.task.solved(example, random.Random(0))


def _shrunk(subject: Subject, answered: Example, condition: Condition | None) -> Example:
    """Drops edges from a wrongly answered example for as long as the model stays wrong.

    Returns the smallest example that this reaches, with the model's wrong answer to it.
    """
    task = subject.task
    # The query must remain one that the task would ask of the graph. That is not required if it was
    # none to begin with, as where a graph generator makes its own queries.
    is_task_query = answered.query in task.queries(answered.graph, "test")
    # `shrink` returns a prompt without the model's answer, so `still_fails` keeps each by its prompt.
    wrong_answers = {answered.prompt: answered}

    def still_fails(smaller: Example) -> bool:
        if is_task_query and smaller.query not in task.queries(smaller.graph, "test"):
            return False
        reference = _solved(subject, smaller)
        if not task.is_right(reference) or (condition and not condition.holds_for(reference)):
            return False
        [new_answer] = subject.greedy_answers([reference])
        if task.is_right(new_answer):
            return False
        wrong_answers[smaller.prompt] = new_answer
        return True

    smallest = shrink(task, answered, still_fails)
    return wrong_answers[smallest.prompt]


def _row(subject: Subject, answered: Example, condition: Condition | None) -> dict[str, object]:
    decode = subject.task.vocab.decode
    slip = explain_slip(subject.task, answered)
    return {
        "where": condition.text if condition else None,
        "edges": len(answered.graph.edges),
        "prompt": decode(answered.prompt),
        "answer": decode(answered.answer),
        "right": decode(_solved(subject, answered).answer),
        "why": slip.why if slip else None,
    }


def picture_name(number: int) -> str:
    """Returns the name of the picture of the table's row with that number, counted from 1."""
    return f"smallest_failure_{number}"


def section(findings: Findings) -> Iterator[Block]:
    """Yields each smallest failure in words, and its picture."""
    rows = findings.table(TABLE)
    if rows.empty:
        return
    yield Heading("The smallest prompt that it gets wrong", "smallest-failure")
    yield (
        "Edges were dropped from the smallest graphs that it got wrong, for as long as it stayed wrong. "
        "A shrunk graph may be unlike those of training, and a smaller failure may exist elsewhere."
    )
    for number, row in enumerate(rows.astype(object).fillna("").itertuples(), start=1):
        where = f" where {row.where}" if row.where else ""
        why = f": {row.why}" if row.why else ""
        yield (
            f"The smallest failure found{where} has {counted(row.edges, 'edge')}. To `{row.prompt}` "
            f"the model answers `{row.answer}`, which is wrong{why}. A right answer is `{row.right}`."
        )
        caption = (
            f"The smallest failure found{where}. The edges that a right answer rests on are orange, "
            "and any that the model's answer walks are dashed."
        )
        name = picture_name(number)
        yield Drawn(name, caption, findings.picture_path(name))
