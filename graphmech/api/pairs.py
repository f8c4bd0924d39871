"""Minimal pairs for a researcher's own interventions."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from graphmech.errors import GraphmechError
from graphmech.models.reasoner import Reasoner
from graphmech.patching.pairs import Step, edits_of, pairs_for, query_pairs, steps_with_evidence
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task

EDITS = ("source", "target", "query")
_CHECKED_AT_ONCE = 64


@dataclass(frozen=True)
class PromptPair:
    """Two prompts that differ in one token, after which the model rightly says different things."""

    prompt: str
    against: str
    first: Example = field(repr=False)
    second: Example = field(repr=False)


def _options(
    task: Task, reference: Example, edit: str | None, edges_left: int | None
) -> Iterator[tuple[Step, Step]]:
    """In a random order."""
    rng, evidence = random.Random(str(reference.tokens)), task.evidence(reference)

    def is_wanted(step: Step) -> bool:
        behind = evidence[len(step.example.answer)]
        return edges_left is None or (behind is not None and len(behind.edges) == edges_left)

    if edit == "query":
        found = [pair for pair in query_pairs(task, reference) if is_wanted(pair[0])]
        yield from rng.sample(found, len(found))
        return
    tries = [
        (step, behind, one)
        for step, behind in steps_with_evidence(task, reference)
        for one in edits_of(task, behind)
        if is_wanted(step) and edit in (None, EDITS[one.end])
    ]
    for one in rng.sample(tries, len(tries)):
        yield from ((pair.first, pair.second) for pair in islice(pairs_for(task, *one), 1))


def followed_pairs(
    reasoner: Reasoner,
    references: Iterable[Example],
    count: int,
    edit: str | None,
    edges_left: int | None,
) -> list[PromptPair]:
    """At most one from each reference, so that they are independent."""
    if edit not in (None, *EDITS):
        raise GraphmechError(
            f"there is no edit {edit!r}; use {', '.join(map(repr, EDITS))} or None"
        )
    task, found = reasoner.task, list[PromptPair]()
    made = filter(None, (next(_options(task, one, edit, edges_left), None) for one in references))
    while len(found) < count and (some := list(islice(made, _CHECKED_AT_ONCE))):
        top = reasoner.top_tokens([step.example.tokens for pair in some for step in pair])
        for pair in some:
            if all(top[step.example.tokens] in step.right for step in pair):
                first, second = (step.example for step in pair)
                found.append(
                    PromptPair(
                        task.vocab.decode(first.tokens),
                        task.vocab.decode(second.tokens),
                        first,
                        second,
                    )
                )
    if not found:
        raise GraphmechError(
            "the model follows no such pair; try another edit=, edges_left= or prompts="
        )
    return found[:count]


def checked(pairs: Sequence[PromptPair]) -> Sequence[PromptPair]:
    if not (
        isinstance(pairs, Sequence) and pairs and all(isinstance(one, PromptPair) for one in pairs)
    ):
        raise GraphmechError("patching takes a list of pairs; make one with run.pairs(200)")
    return pairs
