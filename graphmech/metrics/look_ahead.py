"""How far ahead the model looks: its choices, by the number of edges that are left to walk."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from graphmech.metrics.tally import Scalars, mean_of, under
from graphmech.tasks.choices import Choice

RELIABLE = 0.98


def look_ahead(choices: Sequence[Choice], predicted: Sequence[int]) -> Scalars:
    """`predicted` is the model's top token at each step. Only steps that can go wrong count."""
    by_distance: dict[int, list[tuple[bool, float]]] = defaultdict(list)
    for choice, token in zip(choices, predicted, strict=True):
        if choice.can_go_wrong:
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
        figures |= {
            f"look_ahead/{name}": mean_of(right for right, _ in steps),
            f"look_ahead/{name}/chance": mean_of(chance for _, chance in steps),
            f"look_ahead/{name}/steps": len(steps),
        }
    return figures


def distances_in(figures: Scalars) -> list[int]:
    """The numbers of edges left that have figures."""
    return sorted(int(name) for name in under("look_ahead/", figures) if name.isdecimal())
