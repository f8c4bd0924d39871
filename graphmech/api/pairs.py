"""Finds the minimal pairs that `run.pairs` returns and `run.patch` takes.

A minimal pair is two prompts that differ in one token and need different next tokens. The edited token
is in the query, or in the evidence, which is the edges that make the next token right.
`graphmech.patching.pairs` makes the candidates. This file picks one at random from each example, and
keeps it if the model "follows" it, which means that its top token is right after both prompts.
"""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from graphmech.errors import GraphmechError
from graphmech.graphs.subgraphs import Split
from graphmech.models import Reasoner
from graphmech.patching.pairs import (
    StepPair,
    edits_of,
    followed,
    pairs_for,
    query_pairs,
    steps_with_evidence,
)
from graphmech.tasks import Evidence, Example, Task
from graphmech.tasks.source import MAX_DRAWN, ExampleSource

_EDGE_ENDS = ("source", "target")
_CANDIDATES_PER_BATCH = 64
_MAX_EXAMPLES_PER_PAIR = 20
"""The search gives up after this many examples for each pair that was asked for."""


@dataclass(frozen=True)
class PromptPair(StepPair):
    """Two prompts of equal length, for `run.patch`.

    Attributes:
        prompt: The prompt that the model runs on.
        against: The prompt from which activations are taken.

    `first` and `second` hold the same two prompts parsed, each with its right next tokens.
    """

    prompt: str
    against: str


def stream_references(source: ExampleSource, split: Split, pair_count: int) -> Iterator[Example]:
    """Yields a split's examples in which to look for pairs, and draws more only as they are needed."""
    max_examples = min(_MAX_EXAMPLES_PER_PAIR * pair_count, MAX_DRAWN)
    for total in range(pair_count, max_examples + 1, pair_count):
        # A longer list of examples starts with the shorter one, so only its end is new.
        already_yielded = total - pair_count
        yield from source.examples(split, total)[already_yielded:]


def find_pairs(
    reasoner: Reasoner,
    references: Iterable[Example],
    count: int,
    edit: str | None,
    edges_left: int | None,
) -> list[PromptPair]:
    """Returns up to `count` minimal pairs after both of whose prompts the model is right.

    Each comes from another reference, so that they are independent. `Inspector.pairs` explains `edit`
    and `edges_left`.
    """
    if edit not in (*_EDGE_ENDS, "query", None):
        raise GraphmechError(f"there is no edit {edit!r}; use 'source', 'target', 'query' or None")
    task = reasoner.task
    candidates = _draw_candidates(task, references, edit, edges_left)
    pairs: list[PromptPair] = []
    while len(pairs) < count:
        batch = list(islice(candidates, _CANDIDATES_PER_BATCH))
        if not batch:
            break
        pairs += [_with_text(task, pair) for pair in followed(reasoner, batch)]
    if not pairs:
        raise GraphmechError("the model follows no such pair; change edit, edges_left or prompts")
    return pairs[:count]


def _draw_candidates(
    task: Task, references: Iterable[Example], edit: str | None, edges_left: int | None
) -> Iterator[StepPair]:
    """Yields one random minimal pair from each reference that has any of the wanted kind."""
    for reference in references:
        rng = random.Random(str(reference.tokens))  # so that a reference always gives the same pair
        if edit == "query":
            pair = _draw_query_pair(task, reference, edges_left, rng)
        else:
            pair = _draw_edge_pair(task, reference, edit, edges_left, rng)
        if pair is not None:
            yield pair


def _draw_query_pair(
    task: Task, reference: Example, edges_left: int | None, rng: random.Random
) -> StepPair | None:
    """Returns a random pair that differs in a node of the query, or None if there is none."""
    evidence_by_step = task.evidence(reference)
    candidates = []
    for pair in query_pairs(task, reference):
        step_index = len(pair.first.example.answer)
        if _has_edges_left(evidence_by_step[step_index], edges_left):
            candidates.append(pair)
    shuffled = rng.sample(candidates, len(candidates))
    return shuffled[0] if shuffled else None


def _draw_edge_pair(
    task: Task, reference: Example, end: str | None, edges_left: int | None, rng: random.Random
) -> StepPair | None:
    """Returns a random pair that differs in that end of an evidence edge, or None if there is none."""
    attempts = []
    for step, evidence in steps_with_evidence(task, reference):
        if not _has_edges_left(evidence, edges_left):
            continue
        for edit in edits_of(task, evidence):
            if end is None or end == _EDGE_ENDS[edit.end]:
                attempts.append((step, evidence, edit))

    # An edit makes a pair only if some other node in that place changes the right token.
    for step, evidence, edit in rng.sample(attempts, len(attempts)):
        pair = next(pairs_for(task, step, evidence, edit), None)
        if pair is not None:
            return pair
    return None


def _has_edges_left(evidence: Evidence | None, edges_left: int | None) -> bool:
    """Returns whether a step's evidence has that many edges. Every step matches `edges_left=None`."""
    if edges_left is None:
        return True
    return evidence is not None and len(evidence.edges) == edges_left


def _with_text(task: Task, pair: StepPair) -> PromptPair:
    prompt = task.vocab.decode(pair.first.example.tokens)
    against = task.vocab.decode(pair.second.example.tokens)
    return PromptPair(pair.first, pair.second, prompt, against)
