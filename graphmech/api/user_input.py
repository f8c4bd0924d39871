"""Parses a user's own prompts and pairs, and leaves out those that cannot be measured.

A measurement over prompts that the model was trained on would flatter it. So `measurable_references`
and `patchable_pairs` drop those, with any others that have nothing to measure, and warn how many.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import cast

from graphmech.api.pairs import PromptPair
from graphmech.errors import GraphmechError
from graphmech.models import Reasoner
from graphmech.patching.activations import next_logits
from graphmech.patching.pairs import step_of
from graphmech.tasks import Example, Setup, Task
from graphmech.tasks.parsing import parse_prompt
from graphmech.tracing import check_length
from graphmech.training.trained_on import Mask

logger = logging.getLogger(__name__)

Prompts = str | Iterable[str]
"""One prompt as text, or several."""
TextPair = Sequence[str]
"""A user's own pair: a prompt, and the prompt from which activations are taken."""
WasTrainedOn = Callable[[Sequence[Example]], Mask]
"""Returns, for each example, whether the model was trained on it."""

_NOT_A_LIST_OF_PAIRS = (
    "patching takes a list of pairs; make one with run.pairs(200), or give your own as "
    "[(prompt, against), ...]"
)


def parse_prompts(task: Task, prompts: Prompts) -> list[Example]:
    """Returns an example for the prompt, or for each of several. An error says which prompt is wrong."""
    if isinstance(prompts, str) or not isinstance(prompts, Iterable):
        return [parse_prompt(task, prompts)]  # which refuses anything but text
    examples = []
    for index, prompt in enumerate(prompts):
        try:
            examples.append(parse_prompt(task, prompt))
        except GraphmechError as error:
            raise GraphmechError(f"the prompt at index {index}: {error}") from None
    return examples


def measurable_references(
    setup: Setup, examples: Sequence[Example], was_trained_on: WasTrainedOn
) -> list[Example]:
    """Returns the examples that have a right answer and were not trained on, each with that answer.

    The right answer takes the place of any that the user began. Raises if no example is left.
    """
    answerable = [example for example in examples if setup.task.has_answer(example)]
    if not answerable:
        raise GraphmechError("prompts= holds no prompt that has a right answer; give some")
    unseen = list(compress(answerable, ~was_trained_on(answerable)))
    if not unseen:
        raise GraphmechError(
            "the model was trained on the graph of every prompt in prompts=, so none can be "
            "measured; give others, or ask for its answers with run.answer(prompts)"
        )
    _warn_left_out("Prompts", len(examples) - len(answerable), "they have no right answer")
    _warn_left_out("Prompts", len(answerable) - len(unseen), "the model was trained on them")
    rng = setup.source.rng("given")
    return [setup.task.solved(example, rng) for example in unseen]


def patchable_pairs(
    reasoner: Reasoner, pairs: Iterable[PromptPair | TextPair], was_trained_on: WasTrainedOn
) -> list[PromptPair]:
    """Returns the pairs that were not trained on, and whose two prompts get different predictions.

    If all the pairs come from `run.pairs`, they are returned as they are, since the user chose their
    split or their prompts there. In a mixed list, all are screened. Raises if no pair is left.
    """
    entries = list(pairs) if isinstance(pairs, Iterable) else []
    if not entries:
        raise GraphmechError(_NOT_A_LIST_OF_PAIRS)
    if all(isinstance(entry, PromptPair) for entry in entries):
        return cast(list[PromptPair], entries)

    parsed = _parse_pairs(reasoner.task, entries)
    first_was_seen = was_trained_on([pair.first.example for pair in parsed])
    second_was_seen = was_trained_on([pair.second.example for pair in parsed])
    unseen = list(compress(parsed, ~(first_was_seen | second_was_seen)))
    if not unseen:
        raise GraphmechError(
            "the model was trained on a graph of every pair, so none can be measured; give "
            "others, or look at one pair with run.explain(prompt, against)"
        )
    patchable = _pairs_with_different_predictions(reasoner, unseen)
    if not patchable:
        raise GraphmechError(
            "the model says the same token after both prompts of every pair, so a patch has no "
            "difference to carry; end each prompt just before the token that should change"
        )
    _warn_left_out("Pairs", len(parsed) - len(unseen), "the model was trained on them")
    _warn_left_out("Pairs", len(unseen) - len(patchable), "the model says the same after both")
    return patchable


def _parse_pairs(task: Task, entries: Sequence[object]) -> list[PromptPair]:
    """Parses pairs such as `("4 5 | 4 2 S 4 E 5", "4 5 | 4 2 S 4 E 2")`. An error says which is wrong."""
    pairs = []
    for index, entry in enumerate(entries):
        if isinstance(entry, PromptPair):
            prompt, against = entry.prompt, entry.against
        elif isinstance(entry, tuple | list) and len(entry) == 2:
            prompt, against = entry
        else:
            raise GraphmechError(_NOT_A_LIST_OF_PAIRS)
        try:
            pairs.append(_parse_pair(task, prompt, against))
        except GraphmechError as error:
            raise GraphmechError(f"the pair at index {index}: {error}") from None
    return pairs


def _parse_pair(task: Task, prompt: str, against: str) -> PromptPair:
    first = parse_prompt(task, prompt)
    second = parse_prompt(task, against)
    check_length(first.tokens)
    if len(first.tokens) != len(second.tokens):
        raise GraphmechError(
            f"its prompts have {len(first.tokens)} and {len(second.tokens)} tokens; patching needs "
            "equal lengths, so change tokens without adding any"
        )
    return PromptPair(step_of(task, first), step_of(task, second), prompt, against)


def _pairs_with_different_predictions(
    reasoner: Reasoner, pairs: Sequence[PromptPair]
) -> list[PromptPair]:
    first_logits = next_logits(reasoner.model, [pair.first.example.tokens for pair in pairs])
    second_logits = next_logits(reasoner.model, [pair.second.example.tokens for pair in pairs])
    differs = first_logits.argmax(1) != second_logits.argmax(1)
    return list(compress(pairs, differs.tolist()))


def _warn_left_out(what: str, count: int, reason: str) -> None:
    if count:
        logger.warning("%s that are not measured, since %s: %s", what, reason, count)
