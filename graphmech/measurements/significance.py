"""Confidence intervals and significance tests.

`NoisyValue` is a mean over seeds with its standard error, and gives a t-interval. `FTest` asks whether
several settings differ, and `seeds_to_decide` is its power analysis. `is_higher` compares two
proportions within one run.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import fmean, harmonic_mean
from typing import Any, NamedTuple

import pandas
from scipy import stats

from graphmech.measurements.blocks import Bounds

UNBOUNDED: Bounds = (-math.inf, math.inf)
SIGNIFICANCE_LEVEL = 0.05
POWER = 0.8
"""The chance of detecting a real effect that `seeds_to_decide` aims for."""
MAX_SEEDS = 1000
"""`seeds_to_decide` looks no further than this."""
_MIN_ERROR = 1e-12
"""A standard error up to this is only rounding, and means that the seeds agree exactly."""


def _noise_is_known(error: float) -> bool:
    """Returns False if the error is NaN or zero. Seeds that agree exactly say nothing of their noise."""
    return error > _MIN_ERROR


class NoisyValue(NamedTuple):
    """An estimate of a mean."""

    mean: float
    error: float
    """The standard error."""
    seeds: int
    """The number of independent values behind it."""

    @classmethod
    def of(cls, values: pandas.Series, seed_keys: Sequence[str] = ()) -> "NoisyValue":
        """Estimates the mean of the values, which are independent unless they share a seed.

        `seed_keys` names the levels of the values' index that hold seeds. With 3 values of `seed` and
        4 of `graph.seed`, the 12 values are not 12 independent samples. So one error is taken from the 3
        means by `seed` and one from the 4 by `graph.seed`. Their squares are added, which errs on the
        safe side.
        """
        samples = []
        for key in seed_keys:
            means = values.groupby(level=key).mean()
            # A key adds nothing if it has only one seed, or if no two values share a seed.
            if 1 < len(means) < len(values):
                samples.append(means)
        if not samples:
            samples = [values]
        error = math.sqrt(sum(sample.sem() ** 2 for sample in samples))
        return cls(values.mean(), error, seeds=min(len(sample) for sample in samples))

    def less(self, other: "NoisyValue") -> "NoisyValue":
        """Returns the difference of two independent estimates, which have no seed in common."""
        error = math.hypot(self.error, other.error)
        return NoisyValue(self.mean - other.mean, error, min(self.seeds, other.seeds))

    def with_error_if_unknown(self, error: float) -> "NoisyValue":
        """Returns the estimate with this standard error in place of its own, if its seeds agree exactly."""
        return self if _noise_is_known(self.error) else self._replace(error=error)

    def interval(
        self, bounds: Bounds = UNBOUNDED, level: float = SIGNIFICANCE_LEVEL
    ) -> tuple[float, float]:
        """Returns Student's t-interval, cut to the bounds, or two NaNs if the noise is unknown."""
        if self.seeds < 2 or not _noise_is_known(self.error):
            return math.nan, math.nan
        half_width = stats.t.ppf(1 - level / 2, self.seeds - 1) * self.error
        lowest, highest = bounds
        return max(lowest, self.mean - half_width), min(highest, self.mean + half_width)


def interval(values: Any, bounds: Bounds = UNBOUNDED) -> tuple[float, float]:
    """Returns the 95% t-interval of a mean. With few values, a bootstrap's would be far too narrow."""
    return NoisyValue.of(pandas.Series(values, dtype=float).dropna()).interval(bounds)


class FTest(NamedTuple):
    """An analysis of variance, which asks once whether any of several settings differ in their mean.

    It is built from the difference between each two settings, so a failed job costs only its own
    pairs. Where all settings share all seeds, it is exactly the repeated-measures analysis of
    variance. For two settings, it is the t-test that `NoisyValue.interval` stands for.
    """

    differences: Sequence[NoisyValue]
    """The pairwise differences, each of which rests on two seeds or more."""
    degrees_of_freedom: int
    """How many of them are linearly independent: 4 of the 10 among five settings."""

    @property
    def effect(self) -> float:
        """The root mean square of the differences."""
        return math.sqrt(fmean(difference.mean**2 for difference in self.differences))

    @property
    def error(self) -> float:
        """What `effect` would be from the seeds' noise alone."""
        return math.sqrt(fmean(difference.error**2 for difference in self.differences))

    @property
    def seeds(self) -> float:
        """The effective number of seeds. Pairs with few count for more, as most of the noise is theirs."""
        return 1 + harmonic_mean([difference.seeds - 1 for difference in self.differences])

    @property
    def p_value(self) -> float:
        """The test's p-value, or NaN where the seeds agree exactly."""
        if not _noise_is_known(self.error):
            return math.nan
        statistic = (self.effect / self.error) ** 2
        noise_freedom = self.degrees_of_freedom * (self.seeds - 1)
        return float(stats.f.sf(statistic, self.degrees_of_freedom, noise_freedom))

    def seeds_to_decide(self, level: float) -> int:
        """Returns how many seeds would detect the effect seen here, if it and the noise are real."""
        spread = self.error * math.sqrt(self.seeds)
        return seeds_to_decide(self.effect, spread, level, self.degrees_of_freedom)


def seeds_to_decide(
    effect: float, spread: float, level: float = SIGNIFICANCE_LEVEL, degrees_of_freedom: int = 1
) -> int:
    """Returns the fewest seeds with which an `FTest` detects a true effect four times in five.

    `spread` is the standard deviation of one seed's difference. `MAX_SEEDS` stands for that many or more.
    """

    def is_enough(seeds: int) -> bool:
        noise_freedom = degrees_of_freedom * (seeds - 1)
        critical_value = stats.f.isf(level, degrees_of_freedom, noise_freedom)
        noncentrality = degrees_of_freedom * seeds * (effect / spread) ** 2
        power = stats.ncf.sf(critical_value, degrees_of_freedom, noise_freedom, noncentrality)
        return power >= POWER or math.isnan(power)  # scipy gives NaN for an enormous effect

    seed_counts = range(2, MAX_SEEDS)
    return seed_counts.start + bisect_left(seed_counts, True, key=is_enough)


def is_higher(share: float, other: float, cases: float, least_gap: float) -> bool:
    """Returns whether `share` beats `other` by `least_gap`, and by three standard errors.

    Both are proportions of samples of the size `cases`.
    """
    variance = (share * (1 - share) + other * (1 - other)) / cases
    return share - other >= max(least_gap, 3 * math.sqrt(variance))
