"""Where does the model fail? Names the property of the graph that goes with its wrong answers.

`splits.py` finds that property among those of `properties.py`. The examples that it leaves over are
then split once more, since a sharp limit, such as one of depth, may hide a second weakness.
"""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy
import pandas

from graphmech.graphs.graph import Graph
from graphmech.measurements import Findings, Metric, Scalars, Table, Verdict, mean_of, under
from graphmech.measurements.accuracy.learned import beats_chance
from graphmech.measurements.accuracy.properties import properties_of
from graphmech.measurements.accuracy.splits import LEVEL, SHUFFLES, Condition, Split, best_splits
from graphmech.measurements.blocks import Block, Grid, Heading
from graphmech.measurements.findings import FAILS_QUESTION, MIN_CASES
from graphmech.tasks import Example, Task
from graphmech.tasks.path import PathTask
from graphmech.words import counted

METRICS = (
    Metric(
        "failures/explained",
        "Errors explained",
        "the share of the entropy of an answer's being wrong that the best split on a property of "
        "the graph explains",
        cases=("failures/examples", "answer"),
        controls={"with the errors shuffled": "failures/explained/shuffled"},
        compared=False,
    ),
)


class Failures(NamedTuple):
    metrics: Scalars
    table: Table
    """Each property's best split. Those of `round` 2 are among the examples that round 1 left over."""
    condition: Condition | None
    """Where wrong answers gather, if they are shown to."""


def measure(task: Task, references: Sequence[Example], answered: Sequence[Example]) -> Failures:
    """Finds the condition on the graph that best separates the model's failures from its other answers.

    A failure is a wrong answer. If too few are wrong, it is any answer that misses the strictest grade,
    such as a path that is valid but not a shortest one.
    """
    grades = [task.grade(example) for example in answered]
    wrong = sum(not grade[task.headline] for grade in grades)
    not_best = sum(not grade[task.strictest] for grade in grades)
    metrics: Scalars = {"failures/examples": len(answered), "failures/wrong": wrong}
    has_too_few_failures = max(wrong, not_best) < MIN_CASES
    has_too_few_right = len(answered) - wrong < MIN_CASES
    if has_too_few_failures or has_too_few_right:
        return Failures(metrics, [], None)

    grade_name = task.headline if wrong >= MIN_CASES else task.strictest
    failures_are_wrong = grade_name == task.headline
    # This is the report's word for an answer that is no failure, such as "right" or "shortest".
    passing = "right" if failures_are_wrong else grade_name
    is_failure = numpy.array([not grade[grade_name] for grade in grades])
    properties = properties_of(task)
    values_by_property = [list(map(property_.value_of, references)) for property_ in properties]
    values = numpy.array(values_by_property, dtype=float)  # an undefined value becomes NaN
    first_round = best_splits(properties, values, is_failure)
    if not first_round:
        return Failures(metrics, [], None)
    top_split = first_round[0]
    metrics["failures/explained"] = top_split.explained
    metrics["failures/explained/shuffled"] = top_split.shuffled
    table = [_row(1, passing, split, is_failure) for split in first_round]
    if not top_split.is_clear:
        return Failures(metrics, table, None)

    # The examples that do not meet its condition may hide a second weakness.
    rest = ~top_split.meets
    second_round = best_splits(properties, values[:, rest], is_failure[rest])
    table += [_row(2, passing, split, is_failure[rest]) for split in second_round]
    if not failures_are_wrong:  # the guess and the condition below are about wrong answers only
        return Failures(metrics, table, None)
    meeting_condition = compress(references, top_split.meets)
    chances = [_chance_of_first_step(task, example) for example in meeting_condition]
    metrics["failures/guess"] = mean_of(chances)
    return Failures(metrics, table, top_split.condition)


def _row(round_: int, passing: str, split: Split, is_failure: numpy.ndarray) -> dict[str, Any]:
    inside, outside = is_failure[split.meets], is_failure[~split.meets]
    return {
        "round": round_,
        "passing": passing,
        "property": split.condition.on.name,
        "gist": split.condition.gist,
        "condition": split.condition.text,
        "examples": len(inside),
        "accuracy": float((~inside).mean()),
        "other_examples": len(outside),
        "other_accuracy": float((~outside).mean()),
        "explained": split.explained,
        "shuffles_as_good": split.shuffles_as_good,
        "is_clear": split.is_clear,
    }


def _chance_of_first_step(task: Task, example: Example) -> float | None:
    """Returns the share of the edges out of the start that open a path, if the answer is a path."""
    plain = task.plain
    if not isinstance(plain, PathTask):
        return None
    walked = plain.as_walked(task.as_plain(example))
    graph = walked.graph
    start, goal = walked.query.nodes
    without_start = Graph(tuple(edge for edge in graph.edges if start not in edge), graph.directed)
    reaching = without_start.compute_distances_to(goal)
    return mean_of(node in reaching for node in graph.successors.get(start, ()))


def verdicts(findings: Findings) -> Iterator[Verdict]:
    """Yields where the wrong answers gather, or why that cannot be said."""
    metrics = under("failures/", findings)
    if "wrong" not in metrics:
        return
    splits = findings.table("failures")
    if splits.empty:
        answer = _why_there_is_no_split(metrics)
        yield Verdict("plain", answer, f"{_how_many_are_wrong(findings)}.", question=FAILS_QUESTION)
        return

    best = splits.iloc[0]
    failures_are_wrong = best.passing == "right"  # and not just short of the strictest grade
    if failures_are_wrong:
        count_sentence = f"{_how_many_are_wrong(findings)}."
    else:
        count_sentence = f"Only {_how_many_are_wrong(findings)}, too few to split."
    if not best.is_clear:
        answer = "No property of the graph is shown to part its failures from its other answers."
        subject = "" if failures_are_wrong else f" of those that are not {best.passing}"
        opening = f"{count_sentence} The best split{subject} is this."
        evidence = f"{opening} {_sides(best)} {_control(best)}"
        yield Verdict("plain", answer, evidence, question=FAILS_QUESTION)
        return

    if failures_are_wrong:
        answer = f"It fails most where {best.gist}."
        sentences = [_sides(best)]
        details = [count_sentence]
    else:  # the evidence must open by saying why it is not about wrong answers
        answer = f"It misses the {best.passing} answer most where {best.gist}."
        sentences = [count_sentence, _sides(best)]
        details = []
    guess = metrics.get("guess")
    if guess is not None and not beats_chance(best.accuracy, guess, best.examples):
        sentences.append(f"There it is not shown to beat a guess at the first step ({guess:.2f}).")
    sentences.append(_control(best))
    second_round = splits[splits["round"] == 2]
    if not second_round.empty and second_round.iloc[0].is_clear:
        sentences.append(f"The other graphs split again. {_sides(second_round.iloc[0])}")
    elif not second_round.empty:
        details.append("No property is shown to part the failures on the other graphs.")
    yield Verdict(
        "plain", answer, " ".join(sentences), details=" ".join(details), question=FAILS_QUESTION
    )


def _how_many_are_wrong(findings: Findings) -> str:
    """Returns a clause such as "31 of 200 answers are wrong"."""
    wrong, examples = findings["failures/wrong"], findings["failures/examples"]
    verb = "is" if wrong == 1 else "are"
    clause = f"{wrong:,.0f} of {counted(examples, 'answer')} {verb} wrong"
    if examples > findings["accuracy/examples"]:
        clause += ", on the test graphs and the fresh ones of each look-ahead"
    return clause


def _why_there_is_no_split(metrics: dict[str, float]) -> str:
    if not metrics["wrong"]:
        return "It gave no wrong answer."
    if metrics["wrong"] < MIN_CASES:
        return "It gave too few wrong answers to tell what they share."
    if metrics["examples"] - metrics["wrong"] < MIN_CASES:
        return "It gave too few right answers to tell what sets the wrong ones apart."
    return "The graphs differ too little to tell what sets its wrong answers apart."


def _sides(split: pandas.Series) -> str:
    return (
        f"Where {split.condition}, {split.accuracy:.3f} of {counted(split.examples, 'answer')} are "
        f"{split.passing}, against {split.other_accuracy:.3f} of {split.other_examples:,} elsewhere."
    )


def _control(split: pandas.Series) -> str:
    return (
        f"Of {SHUFFLES} shuffles of the errors, {split.shuffles_as_good or 'none'} split as well."
    )


def section(findings: Findings) -> Iterator[Block]:
    """Yields a table of each property's best split."""
    splits = findings.table("failures")
    if splits.empty:
        return
    first_round = splits[splits["round"] == 1]
    passing = first_round.iloc[0].passing.capitalize()
    yield Heading("Where it fails, by property of the graph")
    yield (
        "Each row is one property's best split, and the best of all comes first. The look-ahead is "
        "the number of edges from the start to the goal. A split counts if the best split of "
        f"shuffled errors explains as much in fewer than {LEVEL:.0%} of {SHUFFLES} shuffles. Properties "
        "go together, so a split says where the model fails, and not why."
    )
    header = ["Where", passing, "Answers", f"{passing} elsewhere", "Other answers"]
    header += ["Errors explained", "Shuffles as good"]
    rows = [
        [
            row.condition.capitalize(),
            row.accuracy,
            int(row.examples),
            row.other_accuracy,
            int(row.other_examples),
            row.explained,
            int(row.shuffles_as_good),
        ]
        for row in first_round.itertuples()
    ]
    yield Grid("failures", header, rows)
