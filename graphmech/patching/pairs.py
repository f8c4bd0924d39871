"""Minimal pairs: two prompts that differ in one token, and need different answers.

`4 5 | 4 2 | 5 7 S 4 E 7 PATH 4` needs a 5, and with its last edge edited to `2 7` it needs a 2.
Pairs are made from the `Task` contract alone. A model then follows some of them.
"""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from operator import ne
from typing import NamedTuple, TypeVar

from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.subgraphs import SPLITS
from graphmech.models import Reasoner
from graphmech.tasks import Evidence, Example, Task

_SOLVES = 32
_NODES_FROM_ELSEWHERE = 8
_NODES_SEARCHED = 256
_QUERIES_TRIED = 6


@dataclass(frozen=True)
class Step:
    """A prompt with the start of an answer, and the best answers that go on from there."""

    example: Example
    completions: tuple[Example, ...]
    right: frozenset[int]
    """The next tokens of all best answers."""


class Edit(NamedTuple):
    """Which token of the evidence a pair changes."""

    place: int
    """The edge's place in the evidence."""
    end: int
    """0 for the edge's first node, and 1 for its second."""
    part: int
    """The token within that node's name."""


@dataclass(frozen=True)
class Steps:
    """Two prompts that differ in one token, and that have no right next token in common."""

    first: Step = field(repr=False)
    second: Step = field(repr=False)

    def is_followed_by(self, first_token: int, second_token: int) -> bool:
        return first_token in self.first.right and second_token in self.second.right


P = TypeVar("P", bound=Steps)


def followed(reasoner: Reasoner, pairs: Sequence[P]) -> list[P]:
    """Those after both of whose prompts the model says a right token."""
    prompts = [(pair.first.example.tokens, pair.second.example.tokens) for pair in pairs]
    top = reasoner.top_tokens([prompt for both in prompts for prompt in both])
    both = zip(pairs, prompts, strict=True)
    return [pair for pair, (a, b) in both if pair.is_followed_by(top[a], top[b])]


@dataclass(frozen=True)
class Pair(Steps):
    """They differ in a listed edge."""

    evidence: Evidence
    """Behind the first prompt's next token."""
    edit: Edit
    in_world: bool
    """Whether the world has the second prompt's edge, so that memory objects to neither side."""

    @property
    def edge(self) -> int:
        """The edited edge's place in the prompt's list."""
        return self.evidence.edges[self.edit.place]


def step_of(task: Task, example: Example, known: Iterable[Example] = ()) -> Step:
    """The step after the example's answer so far. `known` holds whole answers to try first."""
    so_far, drawn = example.answer, task.completions(example, _SOLVES)
    answers = dict.fromkeys([*(one.answer for one in known), *drawn])
    whole = (one for one in answers if len(one) > len(so_far) and one[: len(so_far)] == so_far)
    going_on = (replace(example, answer=answer) for answer in whole)
    completions = tuple(one for one in going_on if task.grade(one)[task.strictest])
    options = (task.right_tokens(answered)[len(so_far)] for answered in completions)
    return Step(example, completions, frozenset().union(*options))


def steps_with_evidence(task: Task, reference: Example) -> Iterator[tuple[Step, Evidence]]:
    for place, evidence in enumerate(task.evidence(reference)):
        if evidence:
            so_far = replace(reference, answer=reference.answer[:place])
            yield step_of(task, so_far, [reference]), evidence


def edits_of(task: Task, evidence: Evidence) -> list[Edit]:
    choices = product(range(len(evidence.edges)), (0, 1), range(len(task.layout.parts)))
    return [Edit(*choice) for choice in choices]


def edited_graphs(
    task: Task, example: Example, listed: int, edit: Edit
) -> Iterator[tuple[Graph, Edge]]:
    """With another edge at that place of the list."""
    edges = example.graph.edges
    for edge in _replacements(task, example, edges[listed], edit):
        yield Graph((*edges[:listed], edge, *edges[listed + 1 :]), example.graph.directed), edge


def pairs_for(task: Task, step: Step, evidence: Evidence, edit: Edit) -> Iterator[Pair]:
    """Every pair that the edit can make, those within the world first."""
    example = step.example
    for graph, edge in edited_graphs(task, example, evidence.edges[edit.place], edit):
        if _solves(task, step.completions, graph):
            continue
        second = step_of(task, task.example(graph, example.query, example.answer))
        if (
            second.right
            and not second.right & step.right
            and not _solves(task, second.completions, example.graph)
            # The edit may, for one, leave a path shorter than any that the task asks for.
            and any(example.query in task.queries(graph, split) for split in SPLITS)
        ):
            yield Pair(step, second, evidence, edit, _fits_world(task, edge))


def _fits_world(task: Task, edge: Edge) -> bool:
    return not task.has_world or edge in task.world.graph.index


def _solves(task: Task, answered: Iterable[Example], graph: Graph) -> bool:
    """Whether one of the answers is also a best one for another graph."""
    moved = (task.example(graph, example.query, example.answer) for example in answered)
    return any(task.grade(one)[task.strictest] for one in moved)


def _replacements(task: Task, example: Example, edge: Edge, edit: Edit) -> list[Edge]:
    """Edges that the prompt lacks, and that differ from `edge` in just the edited token."""
    rng = random.Random(f"{example.tokens}/{edit}")
    old, kept = task.layout.names[edge[edit.end]], edge[1 - edit.end]

    def fitting(nodes: Iterable[int]) -> list[int]:
        only_there = [part == edit.part for part in range(len(old))]
        names = {node: task.layout.names[node] for node in nodes if node != kept}
        return [node for node, name in names.items() if list(map(ne, name, old)) == only_there]

    adjacent = []
    if task.has_world:
        world = task.world.graph
        adjacent = (world.successors if edit.end else world.predecessors).get(kept, [])
    nodes = dict.fromkeys(fitting(example.graph.nodes))
    for pool in (adjacent, range(task.graphs.size)):
        drawn = fitting(rng.sample(pool, min(len(pool), _NODES_SEARCHED)))
        nodes |= dict.fromkeys(drawn[:_NODES_FROM_ELSEWHERE])
    edges = [(kept, node) if edit.end else (node, kept) for node in nodes]
    edges = [edge for edge in edges if edge not in example.graph.index]
    rng.shuffle(edges)
    return sorted(edges, key=lambda one: not _fits_world(task, one))


class PairSet(NamedTuple):
    by_answer: list[list[Pair]]
    """The pairs made from each reference answer that has any."""
    steps: int
    """How many steps with evidence were tried."""
    paired_steps: int

    @property
    def pairs(self) -> list[Pair]:
        return [pair for pairs in self.by_answer for pair in pairs]


def minimal_pairs(task: Task, references: Iterable[Example], count: int | None = None) -> PairSet:
    """One pair for each token of each evidence edge of each step, until `count` are reached."""
    by_answer: list[list[Pair]] = []
    steps = paired_steps = 0
    for reference in references:
        if count is not None and sum(map(len, by_answer)) >= count:
            break
        pairs: list[Pair] = []
        for step, evidence in steps_with_evidence(task, reference):
            tried = (pairs_for(task, step, evidence, edit) for edit in edits_of(task, evidence))
            found = [pair for options in tried if (pair := next(options, None))]
            steps, paired_steps = steps + 1, paired_steps + bool(found)
            pairs += found
        by_answer += [pairs] if pairs else []
    return PairSet(by_answer, steps, paired_steps)


def query_pairs(task: Task, reference: Example) -> Iterator[Steps]:
    """For each step and each node of the query, a pair that differs in one token of that node."""
    graph, query, rng = reference.graph, reference.query, random.Random(str(reference.tokens))
    others = dict.fromkeys(one for split in SPLITS for one in task.queries(graph, split))
    by_token = defaultdict(list)
    for other in rng.sample(list(others), len(others)):
        if other.form == query.form:
            written = zip(task.example(graph, other).prompt, reference.prompt, strict=True)
            by_token[tuple(at for at, (a, b) in enumerate(written) if a != b)].append(other)
    for place in range(len(reference.answer)):
        first = step_of(task, replace(reference, answer=reference.answer[:place]), [reference])
        for options in (options for changed, options in by_token.items() if len(changed) == 1):
            asked = (
                task.example(graph, one, first.example.answer) for one in options[:_QUERIES_TRIED]
            )
            seconds = (step_of(task, one) for one in asked if task.can_be_right(one))
            if second := next((s for s in seconds if s.right and not s.right & first.right), None):
                yield Steps(first, second)
