"""The box that opens a sweep's report: which keys matter, and which of their values do best.

It repeats in short what the tests of `changes.py` have shown, and claims nothing that they have not.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphmech.measurements.findings import Metric
from graphmech.report.changes import Change, with_equal_decimals
from graphmech.report.verdicts import Answer, Question
from graphmech.words import counted, listed

_REACH = "look_ahead/reach"
"""The metric by which a setting is said to look further than another."""


class Effect(NamedTuple):
    """What one key does to one metric."""

    section: str
    """The section of the report that holds its test."""
    metric: Metric
    change: Change


def findings_box(effects: Sequence[Effect]) -> Question | None:
    """Returns the box, or None if no two jobs could be compared. Keys that matter come first."""
    effects_by_key = defaultdict(list)
    for effect in effects:
        effects_by_key[effect.change.key].append(effect)

    def matters(of_key: Sequence[Effect]) -> bool:
        return any(effect.change.is_significant for effect in of_key)

    answers: list[Answer] = []
    for of_key in sorted(effects_by_key.values(), key=matters, reverse=True):
        answers += _where_it_matters(of_key) if matters(of_key) else [_undecided(of_key)]
    return Question("What makes a difference?", "plain", answers) if answers else None


def _where_it_matters(effects: Sequence[Effect]) -> Iterator[Answer]:
    """Yields up to two answers on a key that matters. `effects` are those of that key.

    The first lists the metrics that it changes significantly, and ranks its values by the first of those.
    The second ranks them by how far the model looks ahead, if that was measured.
    """
    shown = [effect for effect in effects if effect.change.is_significant]
    first = shown[0]
    labels = listed(effect.metric.label for effect in shown)
    text = f"`{first.change.key}` matters for {labels}. {_size_sentence(first)}"
    # The size sentence already ranks two values, and the reach gets its own ranking below.
    if first.change.value_count > 2 and first.metric.name != _REACH:
        text += f" {_ranking_sentence(first.change, 'is highest', 'is above')}"
    yield Answer(first.section, text)

    for effect in effects:
        if effect.metric.name == _REACH:
            ranking = _ranking_sentence(effect.change, "looks furthest", "looks further than")
            yield Answer(effect.section, f"{ranking} {_size_sentence(effect)}")


def _undecided(effects: Sequence[Effect]) -> Answer:
    """Returns why one key is not shown to matter, by the first metric on which it could be tested."""
    tested = [
        effect
        for effect in effects
        if effect.change.seeds > 1 and not math.isnan(effect.change.test.p_value)
    ]
    first = (tested or effects)[0]
    if first.change.seeds < 2:
        outcome = "is not tested, since that takes two seeds or more"
    elif math.isnan(first.change.test.p_value):
        outcome = "is not tested, since the seeds agree exactly and their noise is unknown"
    else:
        outcome = "is not shown to matter"
    return Answer(first.section, f"`{first.change.key}` {outcome}. {_size_sentence(first)}")


def _size_sentence(effect: Effect) -> str:
    """Returns the widest gap, as in "Accuracy goes from 0.622 with `pause` to 0.995 with `latent`."."""
    gap = effect.change.widest_gap
    first_mean, second_mean = with_equal_decimals(*gap.means)
    first_value, second_value = gap.values
    return (
        f"{effect.metric.label} goes from {first_mean} with `{first_value}` to {second_mean} with "
        f"`{second_value}`{gap.control_clause} ({counted(gap.difference.seeds, 'seed')})."
    )


def _ranking_sentence(change: Change, top_phrase: str, above_phrase: str) -> str:
    """Returns a sentence on which value of the key comes out on top, such as "`4` is highest.".

    If none beats all others, it says what is known: "The tests do not tell which value is highest, but
    `4` is above `1`." There, `top_phrase` is "is highest" and `above_phrase` is "is above".
    """
    if change.leader is not None:
        return f"`{change.leader}` {top_phrase}."
    no_leader = f"The tests do not tell which value {top_phrase}"
    if not change.beaten_values:
        return f"{no_leader}."
    beaten = max(change.beaten_values.values(), key=len)
    alike = [value for value, lower in change.beaten_values.items() if set(lower) == set(beaten)]
    subject = _as_code(alike) if len(alike) == 1 else f"each of {_as_code(alike)}"
    return f"{no_leader}, but {subject} {above_phrase} {_as_code(beaten)}."


def _as_code(values: Sequence[str]) -> str:
    return listed(f"`{value}`" for value in values)
