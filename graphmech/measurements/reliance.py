"""Does the model read the prompt's edges, or recall the world's? This is tested by changing the prompt.

The world is the graph from which all prompts' edges are drawn, so a model could know them by heart.
There are three tests:

- Deleting the edge that a token needs should cost it more than deleting an unrelated edge.
- Renaming the nodes at random should leave the accuracy as it was.
- So should a contradicting prompt, whose best answer needs an edge that the world lacks.

The first decides the verdict. Where it tells nothing, patching's minimal pairs do, since they edit an
edge and so keep the prompt's length.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphmech.graphs.graph import Graph
from graphmech.measurements import Measurement, Result, Scalars, Subject, mean_of
from graphmech.measurements.accuracy.grades import share_right
from graphmech.measurements.blocks import Block, Panel, Picture, Series
from graphmech.measurements.findings import MIN_CASES, SIGNED_SHARE, Findings, Metric, Verdict
from graphmech.models import Reasoner
from graphmech.tasks import Task
from graphmech.tasks.altered import relabelled
from graphmech.tasks.example import STEP_KINDS, Evidence, Example, Query, StepKind
from graphmech.words import counted

READING_PANEL = "Reading and recalling"
"""The title of the panel of training curves that sets reliance beside memorization."""

# The context reliance from which the model is said to read the edges, or to read them in part.
_MIN_RELIANCE_TO_READ = 0.5
_MIN_RELIANCE_TO_READ_IN_PART = 0.2
_UNRELATED_LOSS_LIMIT = 0.5
"""From this loss with an unrelated edge, the test tells nothing.

A model that has only met edge lists of one length may lose this much with any deletion.
"""
_MIN_EDITS_FOLLOWED_TO_READ = 0.5
"""A model that ignores an edit follows no pair, and one that guesses between two tokens a quarter."""
_MAX_PLANTING_TRIES = 12


class Reliance(Measurement):
    """Does it read the edges, or recall the world?"""

    title = "Reliance on the listed edges"
    metrics = (
        Metric(
            "causal/context_reliance",
            "Context reliance",
            "the share of a token's probability that is lost with its edge, less that lost with an "
            "unrelated one",
            cases=("causal/predictions", "prediction"),
            controls={"a pure memorizer": 0, "a pure reader": 1},
            bounds=SIGNED_SHARE,
            curve=READING_PANEL,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        count = subject.if_final(subject.settings.analysis.causal_examples)
        figures = reliance_figures(context_reliance(subject, subject.right[:count]))
        if not subject.final:
            return Result(figures)
        figures |= _accuracy_on_altered_prompts(subject, count)
        return Result(figures, reason=subject.lacks("right answers"))

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        if "causal/context_reliance" not in found:
            evidence = "No right answer had both a needed and an unrelated edge to delete."
            yield _verdict_by_edits(found, Verdict("plain", "That cannot be told.", evidence))
            return
        reliance = found["causal/context_reliance"]
        cases = found["causal/predictions"]
        evidence = (
            f"Deleting the edge that a token needs takes away {found['causal/needed_edge_loss']:.2f} "
            f"of its probability, against {found['causal/unrelated_edge_loss']:.2f} for an "
            f"unrelated edge, over {counted(cases, 'prediction')}."
        )
        if found["causal/unrelated_edge_loss"] >= _UNRELATED_LOSS_LIMIT:
            answer = "That cannot be told, since any deletion upsets it."
            yield _verdict_by_edits(found, Verdict("plain", answer, evidence, cases))
        elif reliance >= _MIN_RELIANCE_TO_READ:
            yield Verdict("good", "It reads them.", evidence, cases)
        elif reliance >= _MIN_RELIANCE_TO_READ_IN_PART:
            yield Verdict("mixed", "It reads them only in part.", evidence, cases)
        else:
            answer = "It hardly reads them, so its accuracy is no evidence of reasoning over them."
            yield Verdict("bad", answer, evidence, cases)

    def describe(self, found: Findings) -> Iterator[Block]:
        paragraph = "Relabelled prompts have their nodes renamed at random."
        if count := found.get("causal/contradicting_examples"):
            prompts = counted(count, "contradicting prompt")
            paragraph += f" In {prompts}, the best answer needs an edge that the world lacks."
        yield paragraph

        losses = {
            "Needed": found.get("causal/needed_edge_loss"),
            "Unrelated": found.get("causal/unrelated_edge_loss"),
        }
        accuracies = {
            "Plain": found.get("causal/plain_accuracy"),
            "Relabelled": found.get("causal/relabelled_accuracy"),
            "Contradicting": found.get("causal/contradicting_accuracy"),
        }
        loss_bars = Series("", losses.keys(), losses.values(), "bars")
        accuracy_bars = Series("", accuracies.keys(), accuracies.values(), "bars")
        panels = [
            Panel("Deleting one edge", [loss_bars], y_label="Share of probability lost"),
            Panel("Altered prompts", [accuracy_bars], y_label="Share of best answers"),
        ]
        yield Picture("causal", "What changing the prompt does to the model.", panels)


def _verdict_by_edits(found: Findings, by_deletion: Verdict) -> Verdict:
    """Returns that the model reads the edges if it follows edits of them, and else the undecided verdict."""
    pairs = found.get("mechanism/pairs", 0)
    if pairs < MIN_CASES or found["mechanism/followed"] < _MIN_EDITS_FOLLOWED_TO_READ:
        return by_deletion
    evidence = (
        "Where an edit of one edge changes the right answer, it gets both prompts right in "
        f"{found['mechanism/followed']:.2f} of {counted(pairs, 'pair')}, against 0 for a model that "
        "ignores the edges."
    )
    details = f"The test by deletion tells nothing here. {by_deletion.evidence}"
    return Verdict("good", "It reads them.", evidence, pairs, details)


class Deletion(NamedTuple):
    """The shares of one answer token's probability that are lost when an edge is deleted."""

    place: int
    """The token's index in the answer."""
    kind: StepKind
    needed_loss: float
    """The share that is lost without the edge that the token needs."""
    unrelated_loss: float
    """The share that is lost without an edge that the answer does not use."""

    @property
    def value(self) -> float:
        """The token's context reliance: near 1 the model reads the edge, and near 0 it recalls it."""
        return self.needed_loss - self.unrelated_loss


class _PlannedDeletion(NamedTuple):
    """One answer token to test. Edges are named by their index in the prompt's list."""

    example_index: int
    place: int
    evidence: Evidence
    unrelated_edge: int


def context_reliance(reasoner: Reasoner, answered: Sequence[Example]) -> list[Deletion]:
    """Returns a `Deletion` for each token of these right answers that rests on listed edges.

    An example whose answer uses all its edges has no unrelated edge to delete, and is left out.
    """
    task = reasoner.task
    plans = []
    # All variants are scored in one call. The key is the example's index and the deleted edge, if any.
    variants: dict[tuple[int, int | None], Example] = {}
    for index, example in enumerate(answered):
        steps = {
            place: evidence for place, evidence in enumerate(task.evidence(example)) if evidence
        }
        if not steps:
            continue
        unrelated_edge = _unrelated_edge(example, list(steps.values()))
        if unrelated_edge is None:
            continue
        for place, evidence in steps.items():
            plans.append(_PlannedDeletion(index, place, evidence, unrelated_edge))
        variants[index, None] = example
        for edge in {unrelated_edge, *(evidence.needed for evidence in steps.values())}:
            variants[index, edge] = _without_edge(task, example, edge)
    likelihoods = dict(zip(variants, reasoner.likelihoods(list(variants.values())), strict=True))

    def share_lost(plan: _PlannedDeletion, edge: int) -> float:
        before = likelihoods[plan.example_index, None][plan.place]
        after = likelihoods[plan.example_index, edge][plan.place]
        return max(0.0, 1 - float(after / before))

    return [
        Deletion(
            plan.place,
            plan.evidence.kind,
            needed_loss=share_lost(plan, plan.evidence.needed),
            unrelated_loss=share_lost(plan, plan.unrelated_edge),
        )
        for plan in plans
    ]


def _unrelated_edge(example: Example, steps: Sequence[Evidence]) -> int | None:
    """Returns an edge that no step uses, and that shares the fewest nodes with those that are used."""
    edges = example.graph.edges
    used_edges = {edge for evidence in steps for edge in evidence.edges}
    used_nodes = {node for edge in used_edges for node in edges[edge]}
    unused_edges = [edge for edge in range(len(edges)) if edge not in used_edges]
    # Ties are broken at random, but always in the same way for one example.
    random.Random(str(example.tokens)).shuffle(unused_edges)
    return min(unused_edges, key=lambda edge: len(used_nodes & set(edges[edge])), default=None)


def _without_edge(task: Task, example: Example, edge: int) -> Example:
    return task.example(example.graph.without(edge), example.query, example.answer)


def without_each_edge(reasoner: Reasoner, example: Example) -> list[float]:
    """Returns the probability of the answer's last token, with each listed edge deleted in turn."""
    edges = range(len(example.graph.edges))
    variants = [_without_edge(reasoner.task, example, edge) for edge in edges]
    return [float(likelihoods[-1]) for likelihoods in reasoner.likelihoods(variants)]


def reliance_figures(deletions: Sequence[Deletion]) -> Scalars:
    """Returns the means over all deletions, and the context reliance for each kind of step."""
    figures = {
        "causal/context_reliance": mean_of(deletion.value for deletion in deletions),
        "causal/needed_edge_loss": mean_of(deletion.needed_loss for deletion in deletions),
        "causal/unrelated_edge_loss": mean_of(deletion.unrelated_loss for deletion in deletions),
        "causal/predictions": len(deletions),
    }
    for kind in STEP_KINDS:
        values = [deletion.value for deletion in deletions if deletion.kind == kind]
        figures[f"causal/context_reliance/{kind}"] = mean_of(values)
    return figures


def _accuracy_on_altered_prompts(subject: Subject, count: int | None) -> Scalars:
    """Returns the accuracy on plain, relabelled and contradicting prompts, by the strictest grade."""
    task = subject.task
    rng = subject.setup.source.rng("reliance")
    plain = subject.examples[:count]
    altered = {
        "relabelled": [relabelled(task, example, rng) for example in plain],
        "contradicting": [],
    }
    if task.has_world:
        attempts = [contradicting(task, example, rng) for example in plain]
        altered["contradicting"] = [example for example in attempts if example is not None]

    figures = {"causal/plain_accuracy": share_right(task, subject.answered[:count], task.strictest)}
    for name, examples in altered.items():
        answered = subject.with_answers(examples)
        figures[f"causal/{name}_accuracy"] = share_right(task, answered, task.strictest)
        figures[f"causal/{name}_examples"] = len(examples)
    return figures


def contradicting(task: Task, example: Example, rng: random.Random) -> Example | None:
    """Returns an example whose best answer needs an edge that the world lacks, or None if none is found.

    That edge is planted in the example's graph, in the place of a random one, and a new query is chosen.
    """
    graph = example.graph
    world_edges = task.world.graph.index
    node_pairs = [(u, v) for u in graph.nodes for v in graph.nodes if u != v]
    absent_edges = [pair for pair in node_pairs if pair not in world_edges]
    for planted in rng.sample(absent_edges, min(len(absent_edges), _MAX_PLANTING_TRIES)):
        index = rng.randrange(len(graph.edges))
        edges = (*graph.edges[:index], planted, *graph.edges[index + 1 :])
        if needing_it := _example_that_needs(task, Graph(edges, graph.directed), index, rng):
            return needing_it
    return None


def _example_that_needs(task: Task, graph: Graph, edge: int, rng: random.Random) -> Example | None:
    """Returns an example on the graph that has no equally good answer without that edge, or None."""
    queries: list[Query] = task.queries(graph, "test")
    rng.shuffle(queries)
    for query in queries:
        example = task.example(graph, query, task.solve(graph, query, rng))
        uses_the_edge = any(
            evidence and edge in evidence.edges for evidence in task.evidence(example)
        )
        if not uses_the_edge:
            continue
        answer_without_it = task.solve(graph.without(edge), query, rng)
        is_as_good = task.grade(replace(example, answer=answer_without_it))[task.strictest]
        if not is_as_good:
            return example
    return None
