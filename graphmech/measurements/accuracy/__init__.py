import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from graphmech.measurements import Findings, Measurement, Metric, Result, Subject, Verdict, counted
from graphmech.measurements.accuracy import (
    depth,
    look_ahead,
    mistakes,
    scratchpad,
    shortcuts,
    thoughts,
)
from graphmech.measurements.accuracy.grades import accuracies, from_memory
from graphmech.measurements.blocks import Block, Grid, Heading, Panel, Picture, Series
from graphmech.measurements.findings import SHARE
from graphmech.measurements.tally import Scalars
from graphmech.tasks.audit import solver_accuracy

LEARNED = 0.9
"""The accuracy from which a model counts as having learned its task."""
STALLED = "train/stalled"
"""Training logs this when it stops on the first level of its curriculum."""
_CURVE = "Validation accuracy"
_BLIND, _WALKER = "accuracy/world_solver", "accuracy/random_walker"


def _share(name: str, label: str, meaning: str, controls: Mapping[str, str | float]) -> Metric:
    cases = ("accuracy/examples", "answer")
    return Metric(
        f"accuracy/{name}", label, meaning, cases, controls, SHARE, name == "task", _CURVE
    )


class Accuracy(Measurement):
    """Did the model learn the task?"""

    title = "Accuracy"
    comes_first = True
    figures = ("accuracy/local",)
    metrics = (
        _share(
            "task",
            "Accuracy",
            "the share of answers that are right. For paths that is Local accuracy: they reach "
            "the goal along listed edges",
            {
                "a solver that sees no edges": _BLIND,
                "one that sees which nodes occur": "accuracy/node_solver",
                "a random walker": _WALKER,
            },
        ),
        _share(
            "shortest",
            "Shortest",
            "the share that are a shortest path",
            {"a solver that sees no edges, at most": _BLIND, "a random walker, at most": _WALKER},
        ),
        _share(
            "exist",
            "Exist",
            "the share whose edges are all in the world, listed or not",
            {"a pure memorizer": 1},
        ),
        _share(
            "global",
            "Global",
            "Exist when the prompt lists no edges, which only `data.truncate` trains for",
            {"a random walker": "accuracy/global_chance"},
        ),
        *shortcuts.METRICS,
        *look_ahead.METRICS,
        *thoughts.METRICS,
    )

    def measure(self, subject: Subject) -> Result:
        task, found = subject.task, accuracies(subject.task, subject.answered)
        if "exist" in task.grades:
            found |= from_memory(subject, subject.examples, subject.answered)
        metrics = {f"accuracy/{name}": value for name, value in found.items()}
        if subject.final:
            metrics |= _blind_rivals(subject, metrics) | shortcuts.measure(subject)
            metrics |= scratchpad.measure(subject) | thoughts.measure(subject)
            metrics["world/nodes"] = task.world.size if task.has_world else None
            metrics["world/edges"] = len(task.world.graph.edges) if task.has_world else None
            if not shortcuts.collapsed(metrics):  # or its right choices show no looking ahead
                metrics |= look_ahead.of_subject(subject)
        if not subject.final:
            return Result(metrics)
        tables = mistakes.tables(task, subject.answered) | depth.tables(subject)
        if not subject.settings.format.vocabulary:
            return Result(metrics, tables)
        first, decode = subject.answered[0], task.vocab.decode
        shown = {"prompt": decode(first.prompt), "ids": " ".join(map(str, first.prompt))}
        shown |= {"answer": decode(first.answer), "right": decode(subject.examples[0].answer)}
        if file := subject.settings.origin.vocabulary:
            shown["file"] = f"`{file}`"
        return Result(metrics, tables | {"first_prompt": [shown]})

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        yield (learned := _has_it_learned(found))
        if not learned.is_final:
            yield from look_ahead.verdicts(found)
            yield from scratchpad.verdicts(found)
            yield from thoughts.verdicts(found)

    def describe(self, found: Findings) -> Iterator[Block]:
        yield from depth.pictures(found)
        rows, level = defaultdict[str, dict[int, float]](dict), ""
        for name, value in found.items():
            if part := re.fullmatch(r"accuracy/(\w+)/(.+)_(\d+)", name):
                rows[part[1]][int(part[3])], level = value, part[2]
        rows["answers"] = rows.pop("examples")
        named = {"task": found.task.headline if found.task else "task"}
        cells = [[named.get(name, name).capitalize(), *row.values()] for name, row in rows.items()]
        yield Heading("Where it fails, by distance")
        yield Grid("by-difficulty", [f"By {level}", *map(str, rows["task"])], cells)
        if longest := found.get("accuracy/longest_path"):
            yield f"The longest loop-free answer along the world's edges has {counted(longest, 'hop')}."
        yield from look_ahead.pictures(found)
        yield from mistakes.section(found)

    def pooled_curve(self, found: Findings) -> Picture:
        if isinstance(by_depth := next(depth.pictures(found), None), Picture):
            return replace(
                by_depth, panels=[replace(p, series=p.series[:2]) for p in by_depth.panels]
            )
        points = found.curve("accuracy/task")
        panel = Panel("", [Series("", points["step"], points["value"])], "Backbone step", _CURVE)
        return Picture("training_curves", "Validation accuracy by training step.", [panel])


def _has_it_learned(found: Findings) -> Verdict:
    accuracy, blind = found["accuracy/task"], found.get(_BLIND)
    rival, cases = "a solver that does not see the listed edges", found["accuracy/examples"]
    if blind is None or (found.task and not found.task.layout.lists_edges):
        blind, rival = found.get("accuracy/global_chance") or 0, "a random walker"
    evidence = (
        f"It gets {accuracy:.3f} of {counted(cases, 'test example')} right, against "
        f"{blind:.3f} for {rival}."
    )
    if (shortest := found.get("accuracy/shortest", accuracy)) < accuracy:
        evidence += (
            f" Routes differ in length, and {shortest:.3f} of its answers are a shortest one."
        )
    if len(stalled := found.curve(STALLED)):
        evidence += (
            f" Training was stopped at step {stalled.step.max():,}, since it had stalled on the "
            "smallest graphs."
        )
    if shortcuts.collapsed(found):
        answer, fall = shortcuts.in_words(found)
        warning = f"{answer} So its accuracy does not show that it has learned the task."
        return Verdict("bad", answer, f"{evidence} {fall}", cases, warning=warning)
    if accuracy >= LEARNED:
        easy = blind >= LEARNED
        answer = f"The model has learned the task{', but it is an easy one' * easy}."
        return Verdict("mixed" if easy else "good", answer, evidence, cases)

    def above(share: float, chance: float) -> float:
        """In standard errors."""
        return (share - chance) / math.sqrt(max(chance * (1 - chance), 1e-9) / cases)

    warning = f"This model has not learned its task: its accuracy is below {LEARNED}."
    exist, walker = found.get("accuracy/exist", 0), found.get("accuracy/global_chance", 1)
    if above(accuracy, blind) > 2:
        return Verdict(
            "bad", "The model has not learned the task.", evidence, cases, warning=warning
        )
    if exist >= LEARNED and above(exist, walker) > 2:
        recall = f"{exist:.3f} of its answers keep to the world's edges ({walker:.3f} by chance)."
        answer = "The model recalls the world, and is not shown to gain from the listed edges."
        return Verdict("bad", answer, f"{evidence} {recall}", cases, warning=warning)
    answer = f"The model is {'below' if above(accuracy, blind) < -2 else 'at'} chance."
    for shown in found.table("first_prompt").itertuples():
        answer = "The vocabulary or the format may be wrong."
        both = zip(shown.prompt.split(), str(shown.ids).split(), strict=False)
        warning = (
            f"{answer} By {getattr(shown, 'file', 'its vocabulary')}, the first prompt's tokens have the "
            f"ids `{', '.join(f'{word} = {number}' for word, number in dict(both).items())}`. The model "
            f"answered `{shown.answer}` to `{shown.prompt}`, where `{shown.right}` is right."
        )
        return Verdict("plain", answer, evidence, cases, warning=warning, is_final=True)
    return Verdict("bad", answer, evidence, cases, warning=warning, is_final=True)


def _blind_rivals(subject: Subject, metrics: Scalars) -> Scalars:
    """Where no edges are listed, a solver that knows the world is perfect, and so no control."""
    names = {"accuracy/world_solver": False, "accuracy/node_solver": True}
    if not subject.task.format.lists_edges:
        walker = metrics.get("accuracy/global_chance")
        return dict.fromkeys(names) | {"accuracy/random_walker": walker}
    task, examples = subject.task, subject.examples
    return {name: solver_accuracy(task, examples, sees) for name, sees in names.items()}
