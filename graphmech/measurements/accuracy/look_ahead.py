"""How far ahead the model looks: its choices, by the number of edges that are left to walk."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import torch

from graphmech.measurements import Scalars, Subject, mean_of, under
from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.measurements.findings import FAILS, POSITIVE, Findings, Metric, Verdict, counted
from graphmech.tasks import Choice

RELIABLE, _MOSTLY_RIGHT = 0.98, 0.93
_FEWEST_SHOWN = 10
"""A share of a handful of choices would draw the eye, and show nothing."""
METRICS = (
    Metric(
        "look_ahead/reach",
        "Reach",
        f"the most edges left at which the model picks a right one {RELIABLE} of the time",
        ("accuracy/examples", "answer"),
        {"a random walker": 0},
        POSITIVE,
    ),
    Metric(
        "look_ahead/beyond",
        "Choices beyond reach",
        "the share of right choices where more edges are left than that",
        ("look_ahead/beyond/steps", "choice"),
        {"chance": "look_ahead/beyond/chance"},
        compared=False,
    ),
)


def of_subject(subject: Subject) -> Scalars:
    """Empty unless the answers walk edges."""
    if not subject.walks_edges:
        return {}
    tops = [subject.model.unembed(some).argmax(1) for some in subject.step_states.split(256)]
    return look_ahead(subject.choices, torch.cat(tops).tolist())


def look_ahead(choices: Sequence[Choice], predicted: Sequence[int]) -> Scalars:
    """`predicted` is the model's top token at each step. Only steps that can go wrong count."""
    by_distance: dict[int, list[tuple[bool, float]]] = defaultdict(list)
    for choice, token in zip(choices, predicted, strict=True):
        if choice.can_go_wrong and choice.edges_left:  # a scratchpad's steps have no distance
            chance = len(choice.right & choice.offered) / len(choice.offered)
            by_distance[choice.edges_left].append((token in choice.right, chance))
    groups = {str(left): by_distance[left] for left in sorted(by_distance)}
    reach = 0
    for left in sorted(by_distance):
        if fmean(right for right, _ in by_distance[left]) < RELIABLE:
            break
        reach = left
    groups["beyond"] = [step for left in by_distance if left > reach for step in by_distance[left]]
    figures: Scalars = {"look_ahead/reach": reach if by_distance else None}
    for name, steps in groups.items():
        figures[f"look_ahead/{name}"] = mean_of(right for right, _ in steps)
        figures[f"look_ahead/{name}/chance"] = mean_of(chance for _, chance in steps)
        figures[f"look_ahead/{name}/steps"] = len(steps)
    return figures


def verdicts(found: Findings) -> Iterator[Verdict]:
    own = under("look_ahead/", found)
    if (reach := own.get("reach")) is None:
        return
    edges = counted(reach, "edge", in_words=True)
    if not (cases := own["beyond/steps"]):
        answer = (
            f"It chooses reliably up to {edges} from the goal, which is the most that was tested."
        )
        yield Verdict("plain", answer, question=FAILS)
        return
    where = f"more than {edges} from the goal" if reach else "even next to the goal"
    picks = (
        f"{'There' if reach else 'Over all,'} it picks a right edge {own['beyond']:.2f} of the time, "
        f"where chance is {own['beyond/chance']:.2f} ({counted(cases, 'choice')})."
    )
    how = (
        "It slips now and then" if own["beyond"] >= _MOSTLY_RIGHT else "Its choices are unreliable"
    )
    yield Verdict("plain", f"{how} {where}.", picks, question=FAILS)


def pictures(found: Findings) -> Iterator[Picture]:
    own = under("look_ahead/", found)
    shown = [left for left in own if left.isdecimal() and own[f"{left}/steps"] >= _FEWEST_SHOWN]
    ticks = [f"{left}\n({own[f'{left}/steps']:,})" for left in shown]
    series = [
        Series("Model", ticks, map(own.get, shown)),
        Series("Chance", ticks, [own[f"{left}/chance"] for left in shown], "control"),
        Series(f"Reliable ({RELIABLE})", ticks, [RELIABLE] * len(shown), "faint"),
    ]
    if shown:
        panel = Panel("How far it looks ahead", series, "Edges left (choices)", "Right choices")
        yield Picture("look_ahead", "The share of right choices, by the edges left.", [panel])
