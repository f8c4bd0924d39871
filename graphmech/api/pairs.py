"""Pairs of prompts for a researcher's interventions: minimal pairs, and the researcher's own."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice

from graphmech.errors import GraphmechError
from graphmech.models import Reasoner
from graphmech.patching import pairs
from graphmech.patching.activations import next_logits
from graphmech.tasks import Example, Task
from graphmech.tasks.parsing import parse_prompt
from graphmech.tracing import check_length

EDITS = ("source", "target", "query")
_CHECKED_AT_ONCE = 64
_TAKES_PAIRS = (
    "patching takes a list of pairs; make one with run.pairs(200), or give your own as "
    "[(prompt, against), ...]"
)
TextPair = Sequence[str]
"""A user's own pair: a prompt, and the prompt from which activations are taken."""


@dataclass(frozen=True)
class PromptPair(pairs.Steps):
    """Two prompts of equal length. Those of `run.pairs` differ in one token, and the model follows them."""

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


def own_pairs(task: Task, given: Sequence[object]) -> list[PromptPair]:
    """Read a user's pairs, such as `[("4 5 | 4 2 S 4 E 5", "4 5 | 4 2 S 4 E 2")]`."""
    if not given:
        raise GraphmechError(_TAKES_PAIRS)
    read = []
    for place, pair in enumerate(given):
        if isinstance(pair, PromptPair):
            pair = (pair.prompt, pair.against)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise GraphmechError(_TAKES_PAIRS)
        try:
            read.append(_own_pair(task, *pair))
        except GraphmechError as error:
            raise GraphmechError(f"the pair at index {place}: {error}") from None
    return read


def _own_pair(task: Task, prompt: str, against: str) -> PromptPair:
    first = parse_prompt(task, prompt)
    second = parse_prompt(task, against)
    check_length(first.tokens)
    if len(first.tokens) != len(second.tokens):
        raise GraphmechError(
            f"its prompts have {len(first.tokens)} and {len(second.tokens)} tokens; patching needs "
            "equal lengths, so change tokens without adding any"
        )
    return PromptPair(pairs.step_of(task, first), pairs.step_of(task, second), prompt, against)


def that_change_the_prediction(reasoner: Reasoner, given: list[PromptPair]) -> list[PromptPair]:
    """The pairs after whose two prompts the model says different tokens. Others have no effect to carry."""
    after_first = next_logits(reasoner.model, [pair.first.example.tokens for pair in given])
    after_second = next_logits(reasoner.model, [pair.second.example.tokens for pair in given])
    differs = after_first.argmax(1) != after_second.argmax(1)
    if not differs.any():
        raise GraphmechError(
            "the model says the same token after both prompts of every pair, so a patch has no "
            "difference to carry; end each prompt just before the token that should change"
        )
    return list(compress(given, differs.tolist()))
