"""Does the model read the prompt's edges, or recall the world's? Tested by changing the prompt."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphmech.graphs.graph import Graph
from graphmech.measurements import Measurement, Result, Scalars, Subject, mean_of
from graphmech.measurements.accuracy.grades import share_right
from graphmech.measurements.blocks import Block, Panel, Picture, Series
from graphmech.measurements.findings import SIGNED_SHARE, Findings, Metric, Verdict, counted
from graphmech.models import Reasoner
from graphmech.tasks import Task
from graphmech.tasks.altered import relabelled
from graphmech.tasks.example import STEP_KINDS, Evidence, Example, Query, StepKind

RECALLS_BELOW, READS_FROM = 0.2, 0.5
UPSET_FROM = 0.5
"""A model that has only met lists of one length may lose this much with any edge."""
READING = "Reading and recalling"
_PLANT_TRIES = 12


class Reliance(Measurement):
    """Does it read the edges, or recall the world?"""

    title = "Reliance on the listed edges"
    metrics = (
        Metric(
            "causal/context_reliance",
            "Context reliance",
            "the share of a token's probability that is lost with its edge, less that lost with an "
            "unrelated one",
            ("causal/predictions", "prediction"),
            {"a pure memorizer": 0, "a pure reader": 1},
            SIGNED_SHARE,
            curve=READING,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        task, count = subject.task, subject.if_final(subject.settings.analysis.causal_examples)
        metrics = reliance_figures(context_reliance(subject, subject.right[:count]))
        if not subject.final:
            return Result(metrics)
        rng, plain = subject.setup.source.rng("reliance"), subject.examples[:count]
        altered = {"relabelled": [relabelled(task, example, rng) for example in plain]}
        planted = (contradicting(task, one, rng) for one in plain if task.has_world)
        altered["contradicting"] = list(filter(None, planted))
        best = task.strictest
        metrics["causal/plain_accuracy"] = share_right(task, subject.answered[:count], best)
        for name, examples in altered.items():
            answered = subject.with_answers(examples)
            metrics[f"causal/{name}_accuracy"] = share_right(task, answered, best)
            metrics[f"causal/{name}_examples"] = len(examples)
        return Result(metrics, reason=subject.lacks("right answers"))

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        if (reliance := found.get("causal/context_reliance")) is None:
            why = "No right answer had both a needed and an unrelated edge to delete."
            yield Verdict("plain", "That cannot be told.", why)
            return
        cases = found["causal/predictions"]
        evidence = (
            f"Deleting the edge that a token needs takes away {found['causal/needed_edge_loss']:.2f} "
            f"of its probability, against {found['causal/unrelated_edge_loss']:.2f} for an "
            f"unrelated edge, over {counted(cases, 'prediction')}."
        )
        if found["causal/unrelated_edge_loss"] >= UPSET_FROM:
            upset = "That cannot be told, since any deletion upsets it."
            yield Verdict("plain", upset, evidence, cases)
        elif reliance >= READS_FROM:
            yield Verdict("good", "It reads them.", evidence, cases)
        elif reliance >= RECALLS_BELOW:
            yield Verdict("mixed", "It reads them only in part.", evidence, cases)
        else:
            answer = "It hardly reads them, so its accuracy is no evidence of reasoning over them."
            yield Verdict("bad", answer, evidence, cases)

    def describe(self, found: Findings) -> Iterator[Block]:
        def bars(ending: str, *names: str) -> list[Series]:
            values = [found.get(f"causal/{name}_{ending}") for name in names]
            return [Series("", map(str.capitalize, names), values, "bars")]

        said = "Relabelled prompts have their nodes renamed at random."
        if count := found.get("causal/contradicting_examples"):
            prompts = counted(count, "contradicting prompt")
            said += f" In {prompts}, the best answer needs an edge that the world lacks."
        yield said
        lost = bars("edge_loss", "needed", "unrelated")
        kept = bars("accuracy", "plain", "relabelled", "contradicting")
        panels = [
            Panel("Deleting one edge", lost, y_label="Share of probability lost"),
            Panel("Altered prompts", kept, y_label="Share of best answers"),
        ]
        yield Picture("causal", "What changing the prompt does to the model.", panels)


class Deletion(NamedTuple):
    """Shares of one predicted token's probability that are lost when an edge is deleted."""

    place: int
    """The token's place in the answer."""
    kind: StepKind
    needed_loss: float
    unrelated_loss: float

    @property
    def value(self) -> float:
        """Near 1 the model reads the edge, and near 0 it recalls it."""
        return self.needed_loss - self.unrelated_loss


def unrelated_edge(example: Example, steps: Sequence[Evidence]) -> int | None:
    """An edge that no step uses, sharing as few nodes as can be with those that are used."""
    edges = example.graph.edges
    used = {edge for step in steps for edge in step.edges}
    touched = {node for edge in used for node in edges[edge]}
    others = [edge for edge in range(len(edges)) if edge not in used]
    random.Random(str(example.tokens)).shuffle(others)
    return min(others, key=lambda edge: len(touched.intersection(edges[edge])), default=None)


def context_reliance(reasoner: Reasoner, answered: Sequence[Example]) -> list[Deletion]:
    """For every token of the right answers that rests on evidence, if an unrelated edge exists."""
    task, planned = reasoner.task, []
    variants: dict[tuple[int, int | None], Example] = {}
    for number, example in enumerate(answered):
        steps = {place: step for place, step in enumerate(task.evidence(example)) if step}
        if steps and (control := unrelated_edge(example, list(steps.values()))) is not None:
            planned += [(number, place, step, control) for place, step in steps.items()]
            variants[number, None] = example
            for edge in {control, *(step.needed for step in steps.values())}:
                cut = example.graph.without(edge)
                variants[number, edge] = task.example(cut, example.query, example.answer)
    scores = dict(zip(variants, reasoner.likelihoods(list(variants.values())), strict=True))

    def lost(number: int, edge: int, place: int) -> float:
        return max(0.0, 1 - float(scores[number, edge][place] / scores[number, None][place]))

    return [
        Deletion(place, step.kind, lost(number, step.needed, place), lost(number, control, place))
        for number, place, step, control in planned
    ]


def without_each_edge(reasoner: Reasoner, example: Example) -> list[float]:
    """The probability of the answer's last token, with each listed edge deleted in turn."""
    graphs = map(example.graph.without, range(len(example.graph.edges)))
    variants = [reasoner.task.example(graph, example.query, example.answer) for graph in graphs]
    return [float(likelihoods[-1]) for likelihoods in reasoner.likelihoods(variants)]


def reliance_figures(deletions: Sequence[Deletion]) -> Scalars:
    figures = {
        "causal/context_reliance": mean_of(step.value for step in deletions),
        "causal/needed_edge_loss": mean_of(step.needed_loss for step in deletions),
        "causal/unrelated_edge_loss": mean_of(step.unrelated_loss for step in deletions),
        "causal/predictions": len(deletions),
    }
    for kind in STEP_KINDS:
        values = (step.value for step in deletions if step.kind == kind)
        figures[f"causal/context_reliance/{kind}"] = mean_of(values)
    return figures


def contradicting(task: Task, example: Example, rng: random.Random) -> Example | None:
    """Swap in an edge that the world lacks, and ask what no best answer can do without it."""
    graph, known = example.graph, task.world.graph.index
    absent = [(u, v) for u in graph.nodes for v in graph.nodes if u != v and (u, v) not in known]
    for planted in rng.sample(absent, min(len(absent), _PLANT_TRIES)):
        place = rng.randrange(len(graph.edges))
        edges = (*graph.edges[:place], planted, *graph.edges[place + 1 :])
        changed = Graph(edges, graph.directed)
        queries: list[Query] = task.queries(changed, "test")
        rng.shuffle(queries)
        for query in queries:
            candidate = task.example(changed, query, task.solve(changed, query, rng))
            if any(step and place in step.edges for step in task.evidence(candidate)):
                truthful = task.solve(changed.without(place), query, rng)
                if not task.grade(replace(candidate, answer=truthful))[task.strictest]:
                    return candidate
    return None
