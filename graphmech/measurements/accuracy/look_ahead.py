"""How far ahead the model looks: its choices, by the number of edges that are left to walk.

The model is given a right answer up to some node (teacher forcing), and its next token is checked.
That step is a *choice* if some listed edge from the node would be wrong. The model's *reach* is the
most edges left up to which its choices are reliably right.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import torch

from graphmech.measurements import Findings, Metric, Scalars, Subject, Verdict, mean_of, under
from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.measurements.findings import FAILS_QUESTION, POSITIVE
from graphmech.tasks import Choice
from graphmech.words import counted

_RELIABLE = 0.98
"""The share of right choices that a distance needs to be within reach."""
_MOSTLY_RIGHT = 0.93
"""From this share of right choices, the verdict speaks only of slips."""
_MIN_CHOICES_SHOWN = 10
"""A share of fewer choices would draw the eye, and show nothing."""
_STEPS_PER_BATCH = 256
"""Limits the memory that the logits take."""

METRICS = (
    Metric(
        "look_ahead/reach",
        "Reach",
        f"the most edges left at which the model picks a right one {_RELIABLE} of the time",
        cases=("accuracy/examples", "answer"),
        controls={"a random walker": 0},
        bounds=POSITIVE,
    ),
    Metric(
        "look_ahead/beyond",
        "Choices beyond reach",
        "the share of right choices where more edges are left than that",
        cases=("look_ahead/beyond/steps", "choice"),
        controls={"chance": "look_ahead/beyond/chance"},
        compared=False,
    ),
)


class _Outcome(NamedTuple):
    """How the model did at one choice, and how a guess would do."""

    is_right: bool
    chance: float


def measure(subject: Subject) -> Scalars:
    """Returns the `look_ahead/*` metrics, or none if the task's answers walk no edges."""
    if not subject.walks_edges:
        return {}
    batches = subject.step_states.split(_STEPS_PER_BATCH)
    top_tokens = torch.cat([subject.model.unembed(states).argmax(1) for states in batches])
    return metrics_by_edges_left(subject.choices, top_tokens.tolist())


def chance_of_guessing(choice: Choice) -> float:
    """Returns how often a random one of the listed edges from the current node is right."""
    return len(choice.right & choice.offered) / len(choice.offered)


def metrics_by_edges_left(choices: Sequence[Choice], top_tokens: Sequence[int]) -> Scalars:
    """Returns the reach, and the share of right choices at each distance and beyond the reach.

    `top_tokens` holds the model's token at each step. Only the steps that can go wrong count.
    """
    by_edges_left: dict[int, list[_Outcome]] = defaultdict(list)
    for choice, token in zip(choices, top_tokens, strict=True):
        if choice.can_go_wrong and choice.edges_left:  # a scratchpad's steps have no distance
            outcome = _Outcome(token in choice.right, chance_of_guessing(choice))
            by_edges_left[choice.edges_left].append(outcome)

    reach = _reach(by_edges_left)
    metrics: Scalars = {"look_ahead/reach": reach if by_edges_left else None}
    beyond_reach = []
    for edges_left, outcomes in sorted(by_edges_left.items()):
        metrics |= _summary(f"look_ahead/{edges_left}", outcomes)
        if edges_left > reach:
            beyond_reach += outcomes
    return metrics | _summary("look_ahead/beyond", beyond_reach)


def _reach(by_edges_left: Mapping[int, Sequence[_Outcome]]) -> int:
    """Returns the last distance before the first one whose choices are unreliable, or else 0."""
    reach = 0
    for edges_left in sorted(by_edges_left):
        if fmean(outcome.is_right for outcome in by_edges_left[edges_left]) < _RELIABLE:
            break
        reach = edges_left
    return reach


def _summary(name: str, outcomes: Sequence[_Outcome]) -> Scalars:
    return {
        name: mean_of(outcome.is_right for outcome in outcomes),
        f"{name}/chance": mean_of(outcome.chance for outcome in outcomes),
        f"{name}/steps": len(outcomes),
    }


def verdicts(findings: Findings) -> Iterator[Verdict]:
    """Yields from which distance the model's choices go wrong, if that was measured."""
    metrics = under("look_ahead/", findings)
    if "reach" not in metrics:
        return
    reach = metrics["reach"]
    edges = counted(reach, "edge", in_words=True)
    choices_beyond = metrics["beyond/steps"]
    if not choices_beyond:
        answer = (
            f"It chooses reliably up to {edges} from the goal, which is the most that was tested."
        )
        yield Verdict("plain", answer, question=FAILS_QUESTION)
        return

    where = f"more than {edges} from the goal" if reach else "even next to the goal"
    if metrics["beyond"] >= _MOSTLY_RIGHT:
        answer = f"It slips now and then {where}."
    else:
        answer = f"Its choices are unreliable {where}."
    opening = "There" if reach else "Over all,"
    evidence = (
        f"{opening} it picks a right edge {metrics['beyond']:.2f} of the time, "
        f"where chance is {metrics['beyond/chance']:.2f} ({counted(choices_beyond, 'choice')})."
    )
    yield Verdict("plain", answer, evidence, question=FAILS_QUESTION)


def pictures(findings: Findings) -> Iterator[Picture]:
    """Yields a plot of right choices by edges left, if any distance has enough choices."""
    metrics = under("look_ahead/", findings)
    counts = {name: metrics[f"{name}/steps"] for name in metrics if name.isdecimal()}
    distances = [distance for distance, count in counts.items() if count >= _MIN_CHOICES_SHOWN]
    if not distances:
        return
    ticks = [f"{distance}\n({counts[distance]:,})" for distance in distances]
    accuracies = [metrics[distance] for distance in distances]
    chances = [metrics[f"{distance}/chance"] for distance in distances]
    series = [
        Series("Model", ticks, accuracies),
        Series("Chance", ticks, chances, "control"),
        Series(f"Reliable ({_RELIABLE})", ticks, [_RELIABLE] * len(distances), "faint"),
    ]
    panel = Panel("How far it looks ahead", series, "Edges left (choices)", "Right choices")
    yield Picture("look_ahead", "The share of right choices, by the edges left.", [panel])
