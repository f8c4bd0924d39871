"""Finds the condition on the graph that best parts wrong answers from right ones.

A *condition* is a bound on one property, such as "the look-ahead is 10 or more", and it *splits* the
examples into those that meet it and the others. A split's score is the share of the entropy of being
wrong that it explains. The best of many splits explains some even of pure noise. So the same search
is run on shuffles of which answers are wrong, and a split counts only if it beats nearly all of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.special import entr

from graphmech.measurements.accuracy.properties import Property
from graphmech.measurements.findings import MIN_CASES
from graphmech.tasks import Example

SHUFFLES = 999
LEVEL = 0.01
"""How often errors that fall at random may give a split that counts."""


class Condition(NamedTuple):
    on: Property
    bound: int
    is_lower_bound: bool

    def holds_for(self, reference: Example) -> bool:
        value = self.on.value_of(reference)
        if value is None:
            return False
        return value >= self.bound if self.is_lower_bound else value <= self.bound

    @property
    def gist(self) -> str:
        """The condition without its number, as in "the graph has many edges"."""
        return self.on.high if self.is_lower_bound else self.on.low

    @property
    def text(self) -> str:
        """The condition in full, as in "the number of edges is 20 or more"."""
        if self.on.is_yes_or_no:
            return self.gist
        return f"{self.on.name} is {self.bound} or {'more' if self.is_lower_bound else 'less'}"


class Split(NamedTuple):
    condition: Condition
    meets: Bool[ndarray, " example"]
    """Which examples meet the condition. They are the side with the larger share of wrong answers."""
    explained: float
    shuffled: float
    """The mean, over the shuffles, of what the best split on any property explains."""
    shuffles_as_good: int
    """In how many shuffles the best split on any property explains as much as this one."""

    @property
    def is_clear(self) -> bool:
        """Whether its permutation test has a p-value of at most `LEVEL`."""
        return (self.shuffles_as_good + 1) / (SHUFFLES + 1) <= LEVEL


def best_splits(
    properties: Sequence[Property],
    values: Float[ndarray, "property example"],
    is_wrong: Bool[ndarray, " example"],
) -> list[Split]:
    """Returns each property's best split, the best first. `values` are NaN where they are undefined.

    It takes `MIN_CASES` wrong answers and as many right ones, and as many examples on each side.
    """
    if min(is_wrong.sum(), (~is_wrong).sum()) < MIN_CASES:
        return []
    sides = _conditions(properties, values)
    if not sides:
        return []
    meets = numpy.array(list(sides.values()), dtype=numpy.float32)
    rng = numpy.random.default_rng(0)
    shuffles = [rng.permutation(is_wrong) for _ in range(SHUFFLES)]
    scores = _explained(meets, numpy.array([is_wrong, *shuffles], dtype=numpy.float32))
    real_scores = scores[0]
    best_of_shuffles = scores[1:].max(axis=1)

    conditions = list(sides)
    by_property: dict[str, Split] = {}
    for index in numpy.argsort(-real_scores, kind="stable"):
        condition, score = conditions[index], float(real_scores[index])
        if score > 0 and condition.on.name not in by_property:
            as_good = int((best_of_shuffles >= score).sum())
            by_property[condition.on.name] = Split(
                condition, sides[condition], score, float(best_of_shuffles.mean()), as_good
            )
    return list(by_property.values())


def _conditions(
    properties: Sequence[Property], values: Float[ndarray, "property example"]
) -> dict[Condition, Bool[ndarray, " example"]]:
    """Returns the conditions with enough examples on each side, and which examples meet each."""
    sides = {}
    seen_values = set()
    for one, row in zip(properties, values, strict=True):
        # A path's number of hops is its look-ahead again, and is not listed under both names.
        if row.tobytes() in seen_values:
            continue
        seen_values.add(row.tobytes())
        for bound in numpy.unique(row[~numpy.isnan(row)]):
            sides[Condition(one, int(bound), is_lower_bound=True)] = row >= bound
            sides[Condition(one, int(bound), is_lower_bound=False)] = row <= bound
    return {
        condition: meets
        for condition, meets in sides.items()
        if min(meets.sum(), (~meets).sum()) >= MIN_CASES
    }


def _explained(
    meets: Float[ndarray, "condition example"], is_wrong: Float[ndarray, "shuffle example"]
) -> Float[ndarray, "shuffle condition"]:
    """Returns each split's score, which is 0 if the examples that meet the condition do no worse."""
    count = meets.shape[1]
    wrong = float(is_wrong[0].sum())
    inside = meets.sum(axis=1, dtype=float)
    outside = count - inside
    wrong_inside = (is_wrong @ meets.T).astype(float)
    share_inside = wrong_inside / inside
    share_outside = (wrong - wrong_inside) / outside
    entropy_left = (inside * _entropy(share_inside) + outside * _entropy(share_outside)) / count
    explained = 1 - entropy_left / _entropy(wrong / count)
    return numpy.where(share_inside > share_outside, explained, 0)


def _entropy(share: Float[ndarray, "..."] | float) -> Float[ndarray, "..."]:
    return entr(share) + entr(1 - share)
