"""How far ahead the model looks: its choices, by the number of edges that are left to walk.

The model is given a right answer up to some node (teacher forcing), and its next token is checked.
That step is a *choice* if some listed edge from the node would be wrong. The model's *reach* is the
last distance before its accuracy falls below that of a model that has learned its task. That is the
accuracy of its choices or, since it may choose well and then fail to stop, of its whole answers.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.measurements import Findings, Metric, Scalars, Subject, Verdict, mean_of, under
from graphmech.measurements.accuracy.learned import LEARNED, beats_chance
from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.measurements.findings import FAILS_QUESTION, POSITIVE
from graphmech.tasks import Choice
from graphmech.words import counted

_RELIABLE = LEARNED
"""The share of right choices that a distance needs to be within reach."""
_MIN_CHOICES = 10
"""A distance with fewer choices is not drawn, and neither ends the reach nor extends it."""
_NO_TOKEN = -1
"""Stands for the model's token at a step that it never comes to."""
_STEPS_PER_BATCH = 256
"""Limits the memory that the logits take."""

METRICS = (
    Metric(
        "look_ahead/reach",
        "Reach",
        f"the most edges left before the accuracy of choices or answers falls below {_RELIABLE}",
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


def measure(subject: Subject, so_far: Findings, deeper: Iterable[Subject] = ()) -> Scalars:
    """Returns the `look_ahead/*` metrics, or none if the task's answers walk no edges.

    `so_far` holds the accuracy of whole answers. The examples of `deeper` supply the choices that lie
    further from the goal than any of `subject`'s.
    """
    if not subject.walks_edges:
        return {}
    steps = _steps(subject)
    furthest = max(choice.edges_left for choice in subject.choices)
    for other in deeper:
        if any(choice.edges_left > furthest for choice in other.choices):
            steps += [step for step in _steps(other) if step[0].edges_left > furthest]
    choices = [choice for choice, _ in steps]
    top_tokens = [token for _, token in steps]
    return metrics_by_edges_left(choices, top_tokens, _where_answers_fall(so_far))


class _Fall(NamedTuple):
    """The shortest look-ahead at which whole answers are unreliable."""

    look_ahead: int
    accuracy: float
    answers: float


def _where_answers_fall(findings: Findings) -> _Fall | None:
    """Returns that look-ahead, if there is one. It is read from the table `depth`, if the run has it."""
    depths = findings.table("depth")
    if depths.empty:
        counts = under("accuracy/examples/hops_", findings)
        by_hops = under("accuracy/task/hops_", findings)
        rows = [(int(hops), accuracy, counts[hops]) for hops, accuracy in by_hops.items()]
    else:
        rows = list(zip(depths.look_ahead, depths.accuracy, depths.graphs, strict=True))
    for look_ahead, accuracy, answers in sorted(rows):
        if answers >= _MIN_CHOICES and accuracy < _RELIABLE:
            return _Fall(look_ahead, accuracy, answers)
    return None


def _steps(subject: Subject) -> list[tuple[Choice, int]]:
    """Returns the choice at each step of the right answers, with the model's token there."""
    if subject.task.layout.scratchpad_end is not None:
        return _steps_after_own_scratchpad(subject)
    return list(zip(subject.choices, _top_tokens(subject, subject.step_states), strict=True))


def _steps_after_own_scratchpad(subject: Subject) -> list[tuple[Choice, int]]:
    """Returns the same after the model's own notes, since right ones would do the search for it."""
    task = subject.task
    steps = []
    with_own_notes = []
    for answered, reference in zip(subject.answered, subject.examples, strict=True):
        if example := task.with_notes_of(answered, reference):
            with_own_notes.append(example)
        else:  # its scratchpad breaks off, so it makes none of the path's choices
            steps += [(choice, _NO_TOKEN) for choice in task.choices(reference)]
    for example, states in zip(with_own_notes, subject.answer_states(with_own_notes), strict=True):
        steps += zip(task.choices(example), _top_tokens(subject, states), strict=True)
    return steps


def _top_tokens(subject: Subject, states: Float[Tensor, "step d_model"]) -> list[int]:
    batches = states.split(_STEPS_PER_BATCH)
    return torch.cat([subject.model.unembed(batch).argmax(1) for batch in batches]).tolist()


def chance_of_guessing(choice: Choice) -> float:
    """Returns how often a random one of the listed edges from the current node is right."""
    return len(choice.right & choice.offered) / len(choice.offered)


def metrics_by_edges_left(
    choices: Sequence[Choice], top_tokens: Sequence[int], fall: _Fall | None = None
) -> Scalars:
    """Returns the reach, and the share of right choices at each distance and beyond the reach.

    `top_tokens` holds the model's token at each step. Only the steps that can go wrong count.
    """
    by_edges_left: dict[int, list[_Outcome]] = defaultdict(list)
    for choice, token in zip(choices, top_tokens, strict=True):
        if choice.can_go_wrong and choice.edges_left:  # a scratchpad's steps have no distance
            outcome = _Outcome(token in choice.right, chance_of_guessing(choice))
            by_edges_left[choice.edges_left].append(outcome)

    metrics: Scalars = {}
    for edges_left, outcomes in sorted(by_edges_left.items()):
        metrics |= _summary(f"look_ahead/{edges_left}", outcomes)
    reach = _reach(_distances(metrics), fall)
    beyond_reach = []
    for edges_left, outcomes in by_edges_left.items():
        if reach is not None and edges_left > reach:
            beyond_reach += outcomes
    return {"look_ahead/reach": reach} | metrics | _summary("look_ahead/beyond", beyond_reach)


class _Distance(NamedTuple):
    """The model's choices with so many edges left."""

    edges_left: int
    share_right: float
    chance: float
    choices: float


def _distances(
    metrics: Mapping[str, float | None], min_choices: int = _MIN_CHOICES
) -> list[_Distance]:
    """Returns the distances that have enough choices, the nearest first."""
    figures = under("look_ahead/", metrics)
    distances = [
        _Distance(int(name), share, figures[f"{name}/chance"], figures[f"{name}/steps"])
        for name, share in figures.items()
        if name.isdecimal()
    ]
    return sorted(distance for distance in distances if distance.choices >= min_choices)


def _reach(distances: Sequence[_Distance], fall: _Fall | None) -> int | None:
    """Returns the last distance before the first unreliable one, 0 if there is none before, or None."""
    if not distances:
        return None
    reach = 0
    for distance in distances:
        answers_have_fallen = fall is not None and fall.look_ahead <= distance.edges_left
        if answers_have_fallen or distance.share_right < _RELIABLE:
            break
        reach = distance.edges_left
    return reach


def _summary(name: str, outcomes: Sequence[_Outcome]) -> Scalars:
    return {
        name: mean_of(outcome.is_right for outcome in outcomes),
        f"{name}/chance": mean_of(outcome.chance for outcome in outcomes),
        f"{name}/steps": len(outcomes),
    }


def verdicts(findings: Findings) -> Iterator[Verdict]:
    """Yields up to which distance the model chooses reliably. It speaks only of measured distances."""
    # Only the distances with enough choices decide the reach.
    distances = _distances(findings)
    fall = _where_answers_fall(findings)
    reach = _reach(distances, fall)
    if reach is None:
        return
    nearest = distances[0].edges_left
    first_beyond = next((distance for distance in distances if distance.edges_left > reach), None)
    # The rates that are quoted pool several distances, so they take in those with few choices too.
    all_distances = _distances(findings, min_choices=1)
    within = [distance for distance in all_distances if distance.edges_left <= reach]
    beyond = [distance for distance in all_distances if distance.edges_left > reach]
    reliable = f"It chooses reliably {_span(nearest, reach)} from the goal"

    if first_beyond is None:
        # It is reliable as far as could be tested.
        answer = f"{reliable}, and there are too few choices further away to tell."
        evidence = f"It picks a right edge {_rate(within)}."
    elif fall and first_beyond.share_right >= _RELIABLE:
        # Its choices are still reliable, so it is its whole answers that end the reach.
        edges = counted(fall.look_ahead, "edge", in_words=True)
        answer = f"Its answers are unreliable where the goal is {edges} from the start."
        evidence = (
            f"There {fall.accuracy:.2f} of {counted(fall.answers, 'answer')} are right, although with "
            f"{counted(first_beyond.edges_left, 'edge')} left it picks a right one {_rate([first_beyond])}."
        )
    elif reach > 0:
        # Its choices are reliable near the goal, and not further away.
        further = (
            "less reliably" if beats_chance(*_pooled(beyond)) else "is not shown to beat chance"
        )
        answer = f"{reliable}, and {further} further away."
        evidence = (
            f"It picks a right edge {_rate(within)}. Further away it does so {_rate(beyond)}."
        )
    else:
        # Its choices are unreliable even at the nearest distance.
        edges = counted(nearest, "edge", in_words=True)
        where = f"{edges} from the goal, the nearest with enough choices"
        answer = f"Its choices are unreliable {'even next to the goal' if nearest == 1 else where}."
        evidence = f"There it picks a right edge {_rate([first_beyond])}."
    yield Verdict("plain", answer, evidence, question=FAILS_QUESTION)


def _span(nearest: int, furthest: int) -> str:
    """Returns a range of distances in words, such as "up to nine edges"."""
    edges = counted(furthest, "edge", in_words=True)
    if nearest == furthest:
        return edges
    if nearest == 1:
        return f"up to {edges}"
    return f"from {counted(nearest, 'edge', in_words=True)} to {edges}"


def _pooled(distances: Sequence[_Distance]) -> tuple[float, float, float]:
    """Returns the share of right choices over several distances, their chance, and their number."""
    choices = sum(distance.choices for distance in distances)
    right = sum(distance.share_right * distance.choices for distance in distances)
    guessed = sum(distance.chance * distance.choices for distance in distances)
    return right / choices, guessed / choices, choices


def _rate(distances: Sequence[_Distance]) -> str:
    share, chance, choices = _pooled(distances)
    return f"{share:.2f} of the time, where chance is {chance:.2f} ({counted(choices, 'choice')})"


def pictures(findings: Findings) -> Iterator[Picture]:
    """Yields a plot of right choices by edges left, if any distance has enough choices."""
    distances = _distances(findings)
    if not distances:
        return
    ticks = [f"{distance.edges_left}\n({distance.choices:,})" for distance in distances]
    series = [
        Series("Model", ticks, [distance.share_right for distance in distances]),
        Series("Chance", ticks, [distance.chance for distance in distances], "control"),
        Series(f"Reliable ({_RELIABLE})", ticks, [_RELIABLE] * len(distances), "faint"),
    ]
    panel = Panel("How far it looks ahead", series, "Edges left (choices)", "Right choices")
    yield Picture("look_ahead", "The share of right choices, by the edges left.", [panel])
