"""Did the model learn the task, and where does it fail? This file gathers the parts that say so.

Read them in this order. The first seven serve every model.

- `grades.py` grades the model's greedy answers.
- `learned.py` draws the verdict from that accuracy and its baselines.
- `shortcuts.py` tests whether the accuracy survives shuffled edges and relabelled nodes.
- `look_ahead.py` measures how far from the goal the model still takes a right edge.
- `failures.py` names the property of the graph that parts wrong answers from right ones. It takes the
  candidates from `properties.py`, and the test from `splits.py`.
- `counterexamples.py` shrinks a wrong answer's prompt to a smallest one.
- `mistakes.py` counts the wrong answers by kind.
- `depth.py` measures the accuracy on deeper and wider graphs, for `graph=search`.
- `scratchpad.py` tests whether the answer follows the model's written chain of thought.
- `thoughts.py` tests the same for latent thoughts and pause tokens, which `thought_patching.py`
  records and patches. Both tests take their pairs of prompts from `other_goals.py`.

A *grade* is one of a task's criteria for a right answer. The `headline` grade is what "accuracy"
means, and the `strictest` passes only the best answers, such as shortest paths. The *world* is the
one large graph from which all prompts take their edges, if there is one. Local, Exist and Global are
the accuracies of Dai et al. (2025), and `Accuracy.metrics` defines them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from graphmech.measurements import Findings, Measurement, Metric, Result, Scalars, Subject, Verdict
from graphmech.measurements.accuracy import (
    counterexamples,
    depth,
    failures,
    grades,
    learned,
    look_ahead,
    mistakes,
    scratchpad,
    shortcuts,
    thoughts,
)
from graphmech.measurements.accuracy.learned import LEARNED, STALLED
from graphmech.measurements.blocks import Block, Grid, Heading, Panel, Picture, Series
from graphmech.tasks.audit import solver_accuracy
from graphmech.words import counted

_CURVE_TITLE = "Validation accuracy"
_BY_DIFFICULTY = re.compile(r"accuracy/(?P<grade>\w+)/(?P<difficulty_name>.+)_(?P<difficulty>\d+)")
"""Matches the names of metrics such as `accuracy/shortest/hops_3`."""


def _accuracy_metric(
    name: str, label: str, meaning: str, controls: Mapping[str, str | float], compared: bool = False
) -> Metric:
    return Metric(
        f"accuracy/{name}",
        label,
        meaning,
        cases=("accuracy/examples", "answer"),
        controls=controls,
        compared=compared,
        curve=_CURVE_TITLE,
    )


class Accuracy(Measurement):
    """Did the model learn the task?"""

    title = "Accuracy"
    comes_first = True
    figures = ("accuracy/local",)
    metrics = (
        _accuracy_metric(
            "task",
            "Accuracy",
            "the share of answers that are right. For paths that is Local accuracy: they reach "
            "the goal along listed edges",
            controls={
                "a solver that sees no edges": "accuracy/world_solver",
                "one that sees which nodes occur": "accuracy/node_solver",
                "a random walker": "accuracy/random_walker",
            },
            compared=True,
        ),
        _accuracy_metric(
            "shortest",
            "Shortest",
            "the share that are a shortest path",
            controls={
                "a solver that sees no edges, at most": "accuracy/world_solver",
                "a random walker, at most": "accuracy/random_walker",
            },
        ),
        _accuracy_metric(
            "exist",
            "Exist",
            "the share whose edges are all in the world, listed or not",
            controls={"a pure memorizer": 1},
        ),
        _accuracy_metric(
            "global",
            "Global",
            "Exist when the prompt lists no edges, which only `data.truncate` trains for",
            controls={"a random walker": "accuracy/global_chance"},
        ),
        *shortcuts.METRICS,
        *look_ahead.METRICS,
        *failures.METRICS,
        *thoughts.METRICS,
    )

    def measure(self, subject: Subject) -> Result:
        metrics = _graded_answers(subject)
        if not subject.final:  # validation during training needs no more
            return Result(metrics)

        metrics |= _baselines(subject, metrics.get("accuracy/global_chance"))
        metrics |= shortcuts.measure(subject)
        metrics |= scratchpad.measure(subject)
        metrics |= thoughts.measure(subject)
        metrics |= _world_size(subject)
        at_distances = depth.by_look_ahead(subject)
        tables = mistakes.tables(subject.task, subject.answered)
        tables |= depth.tables(subject, at_distances)
        # Right choices that come from a shortcut would be no sign of looking ahead.
        if not shortcuts.shortcuts_used(metrics):
            metrics |= look_ahead.measure(subject, Findings(metrics, tables), at_distances.values())

        # The test examples go no deeper than training, so alone they would hide a limit beyond it.
        samples = [subject, *at_distances.values()]
        references = [example for sample in samples for example in sample.examples]
        answered = [example for sample in samples for example in sample.answered]
        found = failures.measure(subject.task, references, answered)
        metrics |= found.metrics
        metrics |= scratchpad.count_wrong_notes(subject.task, answered)
        tables["failures"] = found.table
        tables[counterexamples.TABLE] = counterexamples.table(subject, answered, found.condition)
        if subject.settings.format.vocabulary:
            tables["first_prompt"] = learned.first_prompt_table(subject)
        return Result(metrics, tables)

    def verdicts(self, findings: Findings) -> Iterator[Verdict]:
        has_it_learned = learned.verdict(findings)
        yield has_it_learned
        if has_it_learned.is_final:  # the other questions have no meaning for a model at chance
            return
        yield from failures.verdicts(findings)
        yield from scratchpad.failure_verdicts(findings)
        yield from look_ahead.verdicts(findings)
        yield from scratchpad.verdicts(findings)
        yield from thoughts.verdicts(findings)

    def describe(self, findings: Findings) -> Iterator[Block]:
        yield from failures.section(findings)
        yield from counterexamples.section(findings)
        yield Heading("Where it fails, by distance")
        yield from depth.pictures(findings)
        yield _grid_by_difficulty(findings)
        if longest := findings.get("accuracy/longest_path"):
            yield f"The longest loop-free answer along the world's edges has {counted(longest, 'hop')}."
        yield from look_ahead.pictures(findings)
        yield from mistakes.section(findings)

    def pooled_curve(self, findings: Findings) -> Picture:
        """Returns the accuracy by look-ahead if that was measured, and else by training step."""
        picture = next(depth.pictures(findings), None)
        if isinstance(picture, Picture):
            # A panel's first two series are the accuracy and its control.
            panels = [replace(panel, series=panel.series[:2]) for panel in picture.panels]
            return replace(picture, panels=panels)
        curve = findings.curve("accuracy/task")
        series = Series("", curve["step"], curve["value"])
        panel = Panel("", [series], "Backbone step", _CURVE_TITLE)
        return Picture("training_curves", "Validation accuracy by training step.", [panel])


def _graded_answers(subject: Subject) -> Scalars:
    """Returns the accuracy under each of the task's grades."""
    metrics = grades.accuracies(subject.task, subject.answered)
    if "exist" in subject.task.grades:  # only paths in a world have this grade
        metrics |= grades.from_memory(subject, subject.examples, subject.answered)
    return {f"accuracy/{name}": value for name, value in metrics.items()}


def _baselines(subject: Subject, global_chance: float | None) -> Scalars:
    """Returns the accuracies of solvers that do not read the prompt's edges.

    Where prompts list no edges, a solver that knows the world is perfect. Only then does the random
    walker stand in as the baseline.
    """
    task, examples = subject.task, subject.examples
    if not task.format.lists_edges:
        return {
            "accuracy/world_solver": None,
            "accuracy/node_solver": None,
            "accuracy/random_walker": global_chance,
        }
    return {
        "accuracy/world_solver": solver_accuracy(task, examples, sees_nodes=False),
        "accuracy/node_solver": solver_accuracy(task, examples, sees_nodes=True),
    }


def _world_size(subject: Subject) -> Scalars:
    if not subject.task.has_world:
        return {"world/nodes": None, "world/edges": None}
    world = subject.task.world
    return {"world/nodes": world.size, "world/edges": len(world.graph.edges)}


def _grid_by_difficulty(findings: Findings) -> Grid:
    """Returns a table with a column for each difficulty, a row for each grade, and a row of counts."""
    by_grade: dict[str, dict[int, float]] = defaultdict(dict)
    difficulty_name = ""  # such as "hops", and the same in all these metrics
    for name, value in findings.items():
        if match := _BY_DIFFICULTY.fullmatch(name):
            by_grade[match["grade"]][int(match["difficulty"])] = value
            difficulty_name = match["difficulty_name"]
    answer_counts = by_grade.pop("examples")

    rows = []
    for grade, accuracies in by_grade.items():
        label = findings.task.headline if grade == "task" and findings.task else grade
        rows.append([label.capitalize(), *accuracies.values()])
    rows.append(["Answers", *answer_counts.values()])
    header = [f"By {difficulty_name}", *map(str, by_grade["task"])]
    return Grid("by-difficulty", header, rows)
