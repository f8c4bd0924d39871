"""How sure a mean over seeds is, or a gap between two shares."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import fmean, harmonic_mean
from typing import Any, NamedTuple

import pandas
from scipy.stats import f as fisher
from scipy.stats import ncf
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


class FTest(NamedTuple):
    """An analysis of variance, which asks once whether any of several settings differ in their mean.

    It is built from the difference between each two settings, so a failed job costs only its own
    pairs. Where all settings share all seeds, it is exactly the repeated-measures analysis of
    variance. For two settings, it is the t-test that `Uncertain.interval` stands for.
    """

    differences: Sequence[Uncertain]
    """Each rests on two seeds or more."""
    free_differences: int
    """How many of them settle the rest: 4 of the 10 among five settings."""

    @property
    def effect(self) -> float:
        """This is the root mean square of the differences."""
        return math.sqrt(fmean(difference.mean**2 for difference in self.differences))

    @property
    def error(self) -> float:
        """This is what `effect` would be from the seeds' noise alone."""
        return math.sqrt(fmean(difference.error**2 for difference in self.differences))

    @property
    def seeds(self) -> float:
        """Pairs with few seeds count for more here, since most of the noise is theirs."""
        return 1 + harmonic_mean([difference.seeds - 1 for difference in self.differences])

    @property
    def p_value(self) -> float:
        """It is NaN where the seeds agree exactly, since that says nothing of their noise."""
        if not self.error > _NO_SPREAD:
            return math.nan
        noise_freedom = self.free_differences * (self.seeds - 1)
        statistic = (self.effect / self.error) ** 2
        return float(fisher.sf(statistic, self.free_differences, noise_freedom))

    def seeds_to_decide(self, level: float) -> int:
        spread = self.error * math.sqrt(self.seeds)
        return seeds_to_decide(self.effect, spread, level, self.free_differences)


def seeds_to_decide(
    effect: float, spread: float, level: float = LEVEL, free_differences: int = 1
) -> int:
    """The fewest seeds with which an `FTest` finds the effect four times in five, if it is the true one.

    `spread` is the standard deviation of one seed's difference. `MOST_SEEDS` stands for that many or more.
    """

    def is_enough(seeds: int) -> bool:
        freedoms = free_differences, free_differences * (seeds - 1)
        noncentrality = free_differences * seeds * (effect / spread) ** 2
        return not ncf.sf(fisher.isf(level, *freedoms), *freedoms, noncentrality) < POWER

    return 2 + bisect_left(range(2, MOST_SEEDS), True, key=is_enough)


def is_higher(share: float, other: float, cases: float, least_gap: float) -> bool:
    """Tells whether one share of so many cases beats another by `least_gap`, and by three standard errors."""
    variance = (share * (1 - share) + other * (1 - other)) / cases
    return share - other >= max(least_gap, 3 * math.sqrt(variance))
