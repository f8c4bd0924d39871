"""Minimal pairs: two prompts that differ in one token, and that need different next tokens.

    4 5 | 4 2 | 5 7 S 4 E 7 PATH 4      needs a 5, since the path from 4 to 7 is 4 5 7
    4 5 | 4 2 | 2 7 S 4 E 7 PATH 4      needs a 2, since the path is now 4 2 7

Whatever differs inside the model between these two is due to that one token, which is what makes
patching from one into the other informative.

A *step* is one token of an answer, and its *evidence* is the listed edges that make that token right:
here `4 5` and `5 7`. To make a pair, we swap one node of one evidence edge for another node, solve the
edited graph, and keep it if no next token is right for both prompts. This needs only the `Task`
contract, and no model. A model *follows* a pair if its top token is right after both prompts.

Some tasks draw all their graphs from one large graph, the *world*, which a model may have memorized. We
prefer an edit to an edge that the world has, so that such a model finds nothing strange in either prompt.

`minimal_pairs` makes many pairs, by calling `pairs_for` on each edit of each step. `query_pairs` makes
another kind, which edits the query and leaves the edges alone.
"""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple, TypeVar

from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.subgraphs import SPLITS
from graphmech.models import Reasoner
from graphmech.tasks import Evidence, Example, Query, Task, Tokens

SOURCE, TARGET = 0, 1
"""The two ends of an edge."""

_ANSWERS_DRAWN = 32
"""A task need not be able to list its best answers, so we ask it for a random one this many times."""
_MAX_NODES_SAMPLED = 256
"""How many nodes of a pool we look at, in search of a replacement whose name fits the edit."""
_MAX_NODES_PER_POOL = 8
"""How many of the nodes that fit we keep."""
_MAX_QUERIES_TRIED = 6


@dataclass(frozen=True)
class Step:
    """A prompt with the start of an answer, and what may rightly come next."""

    example: Example
    """The prompt, with the answer so far."""
    completions: tuple[Example, ...]
    """The best whole answers that go on from there. There are none if the answer has gone wrong."""
    right: frozenset[int]
    """The next tokens of all those answers."""


class Edit(NamedTuple):
    """Which token of the evidence a pair changes."""

    place: int
    """The edge's index in the evidence."""
    end: int
    """Which of the edge's nodes changes: `SOURCE` or `TARGET`."""
    part: int
    """The token's index in that node's name. An attributed node such as `1 A` has two tokens."""


@dataclass(frozen=True)
class StepPair:
    """A pair of prompts that differ in one token, and that have no right next token in common."""

    first: Step = field(repr=False)
    second: Step = field(repr=False)

    def is_right_on_both(self, first_token: int, second_token: int) -> bool:
        """Returns whether a model that predicts these tokens is right after both prompts."""
        return first_token in self.first.right and second_token in self.second.right


@dataclass(frozen=True)
class Pair(StepPair):
    """A pair whose prompts differ in one token of an evidence edge."""

    evidence: Evidence
    """The evidence for the first prompt's next token."""
    edit: Edit
    in_world: bool
    """Whether the world has the second prompt's new edge. It is True for a task with no world."""

    @property
    def edge(self) -> int:
        """The edited edge's index in the prompt's list of edges."""
        return self.evidence.edges[self.edit.place]


class PairSet(NamedTuple):
    by_answer: list[list[Pair]]
    """The pairs made from each reference answer that has any."""
    steps: int
    """How many steps with evidence were tried."""
    paired_steps: int
    """How many of those steps have at least one pair."""

    @property
    def pairs(self) -> list[Pair]:
        return [pair for pairs in self.by_answer for pair in pairs]


AnyPair = TypeVar("AnyPair", bound=StepPair)


def followed(reasoner: Reasoner, pairs: Sequence[AnyPair]) -> list[AnyPair]:
    """Returns the pairs for which the model's top token is right after both prompts."""
    prompts = [step.example.tokens for pair in pairs for step in (pair.first, pair.second)]
    top_tokens = reasoner.top_tokens(prompts)

    def is_followed(pair: StepPair) -> bool:
        first_token = top_tokens[pair.first.example.tokens]
        second_token = top_tokens[pair.second.example.tokens]
        return pair.is_right_on_both(first_token, second_token)

    return [pair for pair in pairs if is_followed(pair)]


def step_of(task: Task, example: Example, known: Iterable[Example] = ()) -> Step:
    """Returns the step that comes after the example's answer so far.

    Its completions are found among some random best answers. `known` holds whole answers to try first.
    """
    so_far = example.answer
    answers = [known_example.answer for known_example in known]
    answers += task.completions(example, _ANSWERS_DRAWN)
    completions = []
    for answer in dict.fromkeys(answers):
        goes_on = len(answer) > len(so_far) and answer[: len(so_far)] == so_far
        if goes_on:
            completion = replace(example, answer=answer)
            if _has_best_answer(task, completion):
                completions.append(completion)
    next_tokens = [task.right_tokens(completion)[len(so_far)] for completion in completions]
    return Step(example, tuple(completions), frozenset().union(*next_tokens))


def _has_best_answer(task: Task, example: Example) -> bool:
    """Returns whether the answer passes the task's strictest grade: a path must be a shortest one."""
    return task.grade(example)[task.strictest]


def _step_at(task: Task, reference: Example, index: int) -> Step:
    """Returns the step that predicts token `index` of the reference answer."""
    so_far = replace(reference, answer=reference.answer[:index])
    return step_of(task, so_far, known=[reference])


def steps_with_evidence(task: Task, reference: Example) -> Iterator[tuple[Step, Evidence]]:
    """Yields each step of a right answer that rests on some edges, with those edges."""
    for index, evidence in enumerate(task.evidence(reference)):
        if evidence is not None:
            yield _step_at(task, reference, index), evidence


def edits_of(task: Task, evidence: Evidence) -> list[Edit]:
    """Returns an edit for each token of each node of each evidence edge."""
    places = range(len(evidence.edges))
    parts = range(len(task.layout.parts))
    return [Edit(place, end, part) for place, end, part in product(places, (SOURCE, TARGET), parts)]


def minimal_pairs(task: Task, references: Iterable[Example], count: int | None = None) -> PairSet:
    """Makes one pair for each edit of each step of the reference answers, where that is possible.

    It stops once it has `count` pairs, but only after a whole answer, so it may return a few more.
    """
    by_answer: list[list[Pair]] = []
    steps = 0
    paired_steps = 0
    for reference in references:
        if count is not None and sum(map(len, by_answer)) >= count:
            break
        answer_pairs: list[Pair] = []
        for step, evidence in steps_with_evidence(task, reference):
            step_pairs = _one_pair_for_each_edit(task, step, evidence)
            answer_pairs += step_pairs
            steps += 1
            if step_pairs:
                paired_steps += 1
        if answer_pairs:
            by_answer.append(answer_pairs)
    return PairSet(by_answer, steps, paired_steps)


def _one_pair_for_each_edit(task: Task, step: Step, evidence: Evidence) -> list[Pair]:
    pairs = (next(pairs_for(task, step, evidence, edit), None) for edit in edits_of(task, evidence))
    return [pair for pair in pairs if pair is not None]


def pairs_for(task: Task, step: Step, evidence: Evidence, edit: Edit) -> Iterator[Pair]:
    """Yields the minimal pairs that the edit can make, starting with those within the world."""
    example = step.example
    for graph, new_edge in edited_graphs(task, example, evidence.edges[edit.place], edit):
        # The edit must spoil every best answer of the first prompt. A step's right tokens are only those
        # of the answers that were sampled, so to compare the two steps' tokens would not prove that.
        if _any_is_best_on(task, step.completions, graph):
            continue
        second = step_of(task, task.example(graph, example.query, example.answer))
        # The two answers must part at this very token, and not at a later one.
        if not _needs_another_token(second, than=step):
            continue
        # Nor may a best answer of the second prompt be a best answer of the first.
        if _any_is_best_on(task, second.completions, example.graph):
            continue
        # An edit may make a query that the task never asks, such as one whose path is too short.
        if any(example.query in task.queries(graph, split) for split in SPLITS):
            yield Pair(step, second, evidence, edit, _fits_world(task, new_edge))


def _needs_another_token(step: Step, than: Step) -> bool:
    """Returns whether the step has a right next token, and shares none with the other step."""
    return bool(step.right) and step.right.isdisjoint(than.right)


def _any_is_best_on(task: Task, completions: Iterable[Example], graph: Graph) -> bool:
    """Returns whether one of the answers is also a best answer to its query on another graph."""
    return any(
        _has_best_answer(task, task.example(graph, completion.query, completion.answer))
        for completion in completions
    )


def _fits_world(task: Task, edge: Edge) -> bool:
    return not task.has_world or edge in task.world.graph.index


def edited_graphs(
    task: Task, example: Example, edge_index: int, edit: Edit
) -> Iterator[tuple[Graph, Edge]]:
    """Yields copies of the example's graph with one edge edited, each with its new edge."""
    edges = example.graph.edges
    for new_edge in _replacement_edges(task, example, edges[edge_index], edit):
        new_edges = (*edges[:edge_index], new_edge, *edges[edge_index + 1 :])
        yield Graph(new_edges, example.graph.directed), new_edge


def _replacement_edges(task: Task, example: Example, edge: Edge, edit: Edit) -> list[Edge]:
    """Returns some edges that the prompt lacks, and that differ from `edge` in just the edited token.

    Those that the world has come first. Otherwise the order is random, but the same on every call.
    """
    # The seed is spelled out, since any change to its text would change which pairs are made.
    seed = f"{example.tokens}/Edit(place={edit.place}, end={edit.end}, part={edit.part})"
    rng = random.Random(seed)
    source, target = edge
    old_node, kept_node = (source, target) if edit.end == SOURCE else (target, source)
    names = task.layout.names

    def fits_edit(node: int) -> bool:
        return node != kept_node and _differing_indices(names[node], names[old_node]) == [edit.part]

    # The candidates are all the prompt's own nodes, a few that would make an edge of the world, and a
    # few from anywhere.
    nodes = [node for node in example.graph.nodes if fits_edit(node)]
    for pool in (_world_neighbours(task, kept_node, edit.end), range(task.graphs.size)):
        sample = rng.sample(pool, min(len(pool), _MAX_NODES_SAMPLED))
        nodes += [node for node in sample if fits_edit(node)][:_MAX_NODES_PER_POOL]

    new_edges = []
    for node in dict.fromkeys(nodes):
        new_edge = (node, kept_node) if edit.end == SOURCE else (kept_node, node)
        if new_edge not in example.graph.index:
            new_edges.append(new_edge)
    rng.shuffle(new_edges)
    return sorted(new_edges, key=lambda new_edge: not _fits_world(task, new_edge))


def _world_neighbours(task: Task, node: int, end: int) -> Sequence[int]:
    """Returns the nodes that can stand at `end` of an edge of the world, with `node` at its other end."""
    if not task.has_world:
        return []
    world = task.world.graph
    neighbours = world.predecessors if end == SOURCE else world.successors
    return neighbours.get(node, [])


def _differing_indices(first: Tokens, second: Tokens) -> list[int]:
    return [index for index, (a, b) in enumerate(zip(first, second, strict=True)) if a != b]


def query_pairs(task: Task, reference: Example) -> Iterator[StepPair]:
    """Yields pairs that differ in one token of the query: at most one for each step and each token."""
    queries_by_position = _queries_one_token_away(task, reference)
    for index in range(len(reference.answer)):
        first = _step_at(task, reference, index)
        for queries in queries_by_position.values():
            for query in queries[:_MAX_QUERIES_TRIED]:
                edited = task.example(reference.graph, query, first.example.answer)
                if not task.can_be_right(edited):
                    continue
                second = step_of(task, edited)
                if _needs_another_token(second, than=first):
                    yield StepPair(first, second)
                    break


def _queries_one_token_away(task: Task, reference: Example) -> dict[int, list[Query]]:
    """Returns the graph's queries that change just one token of the prompt, by that token's position.

    The queries come in a random order, which is the same on every call.
    """
    graph = reference.graph
    rng = random.Random(str(reference.tokens))
    queries = list(dict.fromkeys(query for split in SPLITS for query in task.queries(graph, split)))
    by_position = defaultdict(list)
    for query in rng.sample(queries, len(queries)):
        if query.form == reference.query.form:
            positions = _differing_indices(task.example(graph, query).prompt, reference.prompt)
            if len(positions) == 1:
                by_position[positions[0]].append(query)
    return by_position
