import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from graphmech.measurements import Findings, Measurement, Metric, Result, Subject, Verdict, counted
from graphmech.measurements.accuracy import look_ahead, mistakes, shortcuts
from graphmech.measurements.accuracy.grades import accuracies, from_memory
from graphmech.measurements.blocks import Block, Grid, Panel, Picture, Series
from graphmech.measurements.findings import SHARE
from graphmech.measurements.tally import Scalars
from graphmech.tasks.audit import solver_accuracy

LEARNED = 0.9
"""The accuracy from which a model counts as having learned its task."""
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
    )

    def measure(self, subject: Subject) -> Result:
        task, found = subject.task, accuracies(subject.task, subject.answered)
        if "exist" in task.grades:
            found |= from_memory(subject, subject.examples, subject.answered)
        metrics = {f"accuracy/{name}": value for name, value in found.items()}
        if subject.final:
            metrics |= _blind_rivals(subject, metrics) | shortcuts.measure(subject)
            metrics["world/nodes"] = task.world.size if task.has_world else None
            metrics["world/edges"] = len(task.world.graph.edges) if task.has_world else None
            if not shortcuts.collapsed(metrics):  # or its right choices show no looking ahead
                metrics |= look_ahead.of_subject(subject)
        tables = mistakes.tables(task, subject.answered) if subject.final else {}
        if not (subject.final and subject.settings.format.vocabulary):
            return Result(metrics, tables)
        first, decode = subject.answered[0], task.vocab.decode
        shown = {"prompt": decode(first.prompt), "ids": " ".join(map(str, first.prompt))}
        shown |= {"answer": decode(first.answer), "right": decode(subject.examples[0].answer)}
        return Result(metrics, tables | {"first_prompt": [shown]})

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        accuracy, blind = found["accuracy/task"], found.get("accuracy/world_solver")
        rival = "a solver that does not see the listed edges"
        if blind is None or (found.task and not found.task.layout.lists_edges):
            blind, rival = found.get("accuracy/global_chance") or 0, "a random walker"
        cases, reach = found["accuracy/examples"], look_ahead.in_words(found)
        evidence = (
            f"It gets {accuracy:.3f} of {counted(cases, 'test example')} right, against "
            f"{blind:.3f} for {rival}."
        )
        if shortcuts.collapsed(found):
            answer, fall = shortcuts.in_words(found)
            warning = f"{answer} So its accuracy does not show that it has learned the task."
            yield Verdict("bad", answer, f"{evidence} {fall}", cases, warning=warning)
            return
        if accuracy >= LEARNED:
            easy = blind >= LEARNED
            answer = f"The model has learned the task{', but it is an easy one' * easy}."
            yield Verdict("mixed" if easy else "good", answer, f"{evidence} {reach}", cases)
            return
        warning = f"This model has not learned its task: its accuracy is below {LEARNED}."
        at_chance = accuracy <= blind + 2 * math.sqrt(blind * (1 - blind) / cases)
        answer = "The model is at chance." if at_chance else "The model has not learned the task."
        for shown in found.table("first_prompt").itertuples() if at_chance else ():
            warning = (
                "This imported model scores no better than chance, so the format or the vocabulary "
                f"may be wrong. It was given `{shown.prompt}`, which is the ids `{shown.ids}`. It "
                f"answered `{shown.answer}`, where `{shown.right}` is right."
            )
        yield Verdict("bad", answer, evidence, cases, reach, warning=warning, is_final=at_chance)

    def describe(self, found: Findings) -> Iterator[Block]:
        rows, level = defaultdict[str, dict[int, float]](dict), ""
        for name, value in found.items():
            if part := re.fullmatch(r"accuracy/(\w+)/(.+)_(\d+)", name):
                rows[part[1]][int(part[3])], level = value, part[2]
        rows["answers"] = rows.pop("examples")
        named = {"task": found.task.headline if found.task else "task"}
        cells = [[named.get(name, name).capitalize(), *row.values()] for name, row in rows.items()]
        yield Grid("by-difficulty", [f"By {level}", *map(str, rows["task"])], cells)
        if longest := found.get("accuracy/longest_path"):
            yield f"The longest loop-free answer along the world's edges has {counted(longest, 'hop')}."
        yield from look_ahead.pictures(found)
        yield from mistakes.section(found)

    def pooled_curve(self, found: Findings) -> Picture:
        points = found.curve("accuracy/task")
        panel = Panel("", [Series("", points["step"], points["value"])], "Backbone step", _CURVE)
        return Picture("training_curves", "Validation accuracy by training step.", [panel])


def _blind_rivals(subject: Subject, metrics: Scalars) -> Scalars:
    """Where no edges are listed, a solver that knows the world is perfect, and so no control."""
    names = {"accuracy/world_solver": False, "accuracy/node_solver": True}
    if not subject.task.format.lists_edges:
        walker = metrics.get("accuracy/global_chance")
        return dict.fromkeys(names) | {"accuracy/random_walker": walker}
    task, examples = subject.task, subject.examples
    return {name: solver_accuracy(task, examples, sees) for name, sees in names.items()}
