"""Minimal pairs for a researcher's own interventions."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from graphmech.errors import GraphmechError
from graphmech.models import Reasoner
from graphmech.patching import pairs
from graphmech.tasks import Example, Task

EDITS = ("source", "target", "query")
_CHECKED_AT_ONCE = 64


@dataclass(frozen=True)
class PromptPair(pairs.Steps):
    """Two prompts that differ in one token, after which the model rightly says different things."""

    prompt: str
    against: str


def _options(
    task: Task, reference: Example, edit: str | None, edges_left: int | None
) -> Iterator[pairs.Steps]:
    """In a random order."""
    rng, evidence = random.Random(str(reference.tokens)), task.evidence(reference)

    def is_wanted(step: pairs.Step) -> bool:
        behind = evidence[len(step.example.answer)]
        return edges_left is None or (behind is not None and len(behind.edges) == edges_left)

    if edit == "query":
        found = [pair for pair in pairs.query_pairs(task, reference) if is_wanted(pair.first)]
        yield from rng.sample(found, len(found))
        return
    tries = [
        (step, behind, one)
        for step, behind in pairs.steps_with_evidence(task, reference)
        for one in pairs.edits_of(task, behind)
        if is_wanted(step) and edit in (None, EDITS[one.end])
    ]
    for one in rng.sample(tries, len(tries)):
        yield from islice(pairs.pairs_for(task, *one), 1)


def prompt_pairs(
    reasoner: Reasoner,
    references: Iterable[Example],
    count: int,
    edit: str | None,
    edges_left: int | None,
) -> list[PromptPair]:
    """At most one from each reference, so that they are independent."""
    if edit not in (None, *EDITS):
        raise GraphmechError(f"there is no edit {edit!r}; use 'source', 'target', 'query' or None")
    task, found = reasoner.task, list[PromptPair]()
    firsts = (next(_options(task, reference, edit, edges_left), None) for reference in references)
    made = filter(None, firsts)
    while len(found) < count and (some := list(islice(made, _CHECKED_AT_ONCE))):
        for pair in pairs.followed(reasoner, some):
            texts = (task.vocab.decode(step.example.tokens) for step in (pair.first, pair.second))
            found.append(PromptPair(pair.first, pair.second, *texts))
    if not found:
        raise GraphmechError("the model follows no such pair; change edit, edges_left or prompts")
    return found[:count]
