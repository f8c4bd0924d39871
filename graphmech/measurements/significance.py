"""How sure a mean over seeds is."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas
from scipy.stats import nct
from scipy.stats import t as student

from graphmech.measurements.blocks import Bounds

UNBOUNDED: Bounds = (-math.inf, math.inf)
LEVEL, POWER = 0.05, 0.8
MOST_SEEDS = 1000
_NO_SPREAD = 1e-12


class Uncertain(NamedTuple):
    mean: float
    error: float
    """The standard error."""
    seeds: int

    @classmethod
    def of(cls, values: pandas.Series, seed_keys: Sequence[str] = ()) -> "Uncertain":
        """`seed_keys` are levels of the index. Values that share one of those seeds are not independent.

        So each key gets the error of its own means, and the errors are added, which errs on the safe side.
        """
        groups = [values.groupby(level=key).mean() for key in seed_keys]
        shared = [means for means in groups if 1 < len(means) < len(values)] or [values]
        error = math.sqrt(sum(means.sem() ** 2 for means in shared))
        return cls(values.mean(), error, min(map(len, shared)))

    def less(self, other: "Uncertain") -> "Uncertain":
        """For settings with no seed in common."""
        error, seeds = math.hypot(self.error, other.error), min(self.seeds, other.seeds)
        return Uncertain(self.mean - other.mean, error, seeds)

    def interval(self, bounds: Bounds = UNBOUNDED, level: float = LEVEL) -> tuple[float, float]:
        """Student's, cut to what is possible. Seeds that agree exactly say nothing of their noise."""
        if self.seeds < 2 or not self.error > _NO_SPREAD:
            return math.nan, math.nan
        half = student.ppf(1 - level / 2, self.seeds - 1) * self.error
        return max(bounds[0], self.mean - half), min(bounds[1], self.mean + half)


def interval(values: Any, bounds: Bounds = UNBOUNDED) -> tuple[float, float]:
    """The 95% t-interval of a mean. A bootstrap's would be far too narrow."""
    return Uncertain.of(pandas.Series(values, dtype=float).dropna()).interval(bounds)


def seeds_to_decide(effect: float, spread: float, level: float = LEVEL) -> int:
    """The fewest seeds whose interval leaves out 0 four times in five, if that effect is the true one.

    `MOST_SEEDS` stands for that many or more.
    """

    def is_enough(seeds: int) -> bool:
        shift = abs(effect) / spread * math.sqrt(seeds)
        return not nct.sf(student.ppf(1 - level / 2, seeds - 1), seeds - 1, shift) < POWER

    return 2 + bisect_left(range(2, MOST_SEEDS), True, key=is_enough)
