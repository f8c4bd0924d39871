"""What a swept key changed, and how sure that is. Seeds are the only source of that certainty."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import pandas
from scipy.stats import t as student

from graphmech.measurements.blocks import Bounds
from graphmech.measurements.findings import Metric, number
from graphmech.store.comparing import SEED_KEYS

UNBOUNDED: Bounds = (-math.inf, math.inf)


def interval(
    values: Any, bounds: Bounds = UNBOUNDED, confidence: float = 0.95
) -> tuple[float, float]:
    """The t-interval of a mean, cut to what is possible. A bootstrap's would be far too narrow."""
    values = pandas.Series(values, dtype=float).dropna()
    if len(values) < 2:
        return math.nan, math.nan
    half = student.ppf((1 + confidence) / 2, len(values) - 1) * values.sem()
    return max(bounds[0], values.mean() - half), min(bounds[1], values.mean() + half)


class Change(NamedTuple):
    """Between the two values of a key whose means differ most."""

    key: str
    values: tuple[str, str]
    means: tuple[float, float]
    seeds: int
    interval: tuple[float, float]
    """Of the difference, paired by seed. It is widened for the choice among pairs of values."""
    among: int

    def __str__(self) -> str:
        (before, after), (low, high) = self.means, self.interval
        which = f", the widest gap among its {self.among} values" if self.among > 2 else ""
        moved = (
            f"From {self.key}={self.values[0]} to {self.values[1]}{which}, it goes from "
            f"{number(before)} to {number(after)}"
        )
        if self.seeds < 2:
            return f"{moved}. With one seed, there is no telling that from chance."
        how_sure = "more than" if low > 0 or high < 0 else "no more than"
        return (
            f"{moved}. That is {how_sure} the noise between {self.seeds} seeds: the 95% interval of "
            f"the change is {low:+.3f} to {high:+.3f}."
        )


class Comparison(NamedTuple):
    """One metric over jobs, with only the keys that can affect it."""

    jobs: pandas.DataFrame
    keys: Sequence[str]
    metric: Metric

    @classmethod
    def of(
        cls, jobs: pandas.DataFrame, keys: Sequence[str], metric: Metric, uses_transcoders: bool
    ) -> "Comparison":
        """Jobs that hold the same weights, and differ in nothing that bears on it, become their mean."""
        names = [name for name in (metric.name, *metric.controls.values()) if name in jobs]
        jobs = jobs.assign(**{str(name): pandas.to_numeric(jobs[name]) for name in names})
        if not uses_transcoders:
            keys = [key for key in keys if not key.startswith(("transcoder", "trace."))]
            settings = ["model_of", *(key for key in keys if key != "seed")]
            means = jobs.groupby(settings, dropna=False)[metric.name].transform("mean")
            jobs = jobs.assign(**{metric.name: means}).drop_duplicates(settings)
        return cls(jobs, keys, metric)

    @property
    def control(self) -> tuple[str, str] | None:
        """The label and the name of the strongest one that was measured."""
        measured = self.jobs.dropna(axis=1, how="all")
        return next(((k, str(v)) for k, v in self.metric.controls.items() if v in measured), None)

    def sentences(self) -> Iterator[str]:
        metric, control = self.metric, self.control
        against = f", against {self._range(control[1])} for {control[0]}" if control else ""
        yield f"{metric.label} is {metric.meaning or 'one of your figures'}."
        yield f"Here it is {self._range(metric.name)}{against}."
        changes = (self.change_by(key) for key in self.keys if key not in SEED_KEYS)
        yield from map(str, filter(None, changes))

    def _range(self, name: str) -> str:
        ends = self.jobs[name].min(), self.jobs[name].max()
        return " to ".join(dict.fromkeys(number(float(one)) for one in ends))

    def change_by(self, key: str) -> Change | None:
        """Between jobs that differ in `key` alone. None if no two such have the metric."""
        others = [one for one in self.keys if one != key]
        seeds = ["_all", *(one for one in others if one in SEED_KEYS)]
        table = self.jobs.assign(_all=0).pivot_table(
            self.metric.name, ["_all", *others], key, sort=False
        )
        matched = [table[[a, b]].dropna().groupby(seeds).mean() for a, b in combinations(table, 2)]
        if not (matched := [by_seed for by_seed in matched if len(by_seed)]):
            return None
        widest = max(matched, key=lambda by_seed: abs(by_seed.mean().diff().iloc[1]))
        low, high = self.metric.bounds or UNBOUNDED
        differences = widest.iloc[:, 1] - widest.iloc[:, 0]
        sure = interval(differences, (low - high, high - low), 1 - 0.05 / len(matched))
        return Change(key, tuple(widest), tuple(widest.mean()), len(widest), sure, table.shape[1])
