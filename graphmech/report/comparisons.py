"""What a swept key changed, and how sure that is. Seeds are the only source of that certainty."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import pandas

from graphmech.measurements import significance
from graphmech.measurements.findings import Metric, counted, number
from graphmech.measurements.significance import Uncertain
from graphmech.store.comparing import SEED_KEYS


class Change(NamedTuple):
    """Between the two values of a key whose means differ most."""

    key: str
    values: tuple[str, str]
    means: tuple[float, float]
    difference: Uncertain
    is_paired: bool
    among: int
    span: float
    """The largest change that is possible."""
    control: str = ""
    """What the metric's control does meanwhile, as the end of a sentence."""
    family: int = 1
    """How many changes its page looks at."""

    @property
    def seeds(self) -> int:
        return self.difference.seeds

    def _level(self, family: int) -> float:
        """Lowered for the choice among pairs of values, by Bonferroni's rule."""
        return significance.LEVEL / (family * math.comb(self.among, 2))

    def interval(self, family: int = 1) -> tuple[float, float]:
        return self.difference.interval((-self.span, self.span), self._level(family))

    @property
    def is_shown(self) -> bool:
        low, high = self.interval(self.family)
        return low > 0 or high < 0

    def __str__(self) -> str:
        (before, after), (low, high) = self.means, self.interval(self.family)
        which = f", the widest gap among its {self.among} values" if self.among > 2 else ""
        moved = (
            f"From {self.key}={self.values[0]} to {self.values[1]}{which}, it goes from "
            f"{number(before)} to {number(after)}{self.control}."
        )
        if not self.is_paired:
            moved += " The two have no seed in common, so they are compared unpaired."
        if self.seeds < 2:
            return f"{moved} That rests on a single seed."
        if math.isnan(low):
            return f"{moved} The {self.seeds} seeds agree exactly, so their noise is unknown."
        widened = f", widened for the {self.family} changes on this page," * (self.family > 1)
        said = (
            f"{moved} {self.key} {'matters' if self.is_shown else 'is not shown to matter'}: over "
            f"{self.seeds} seeds, the 95% interval of the change{widened} is {low:+.3f} to {high:+.3f}."
        )
        if self.is_shown or not self.difference.mean:
            return said
        effect, spread = self.difference.mean, self.difference.error * math.sqrt(self.seeds)
        needed = significance.seeds_to_decide(effect, spread, self._level(self.family))
        if needed < significance.MOST_SEEDS:
            said += f" If it is real, {counted(needed, 'seed')} would decide."
        return said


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

    def summary(self) -> str:
        metric, control = self.metric, self.control
        against = f", against {self._range(control[1])} for {control[0]}" if control else ""
        return f"{metric.label} is {self._range(metric.name)}{against}."

    def changes(self) -> list[Change]:
        changes = (self.change_by(key) for key in self.keys if key not in SEED_KEYS)
        return list(filter(None, changes))

    def by_value(self) -> Iterator[list[Any]]:
        """For each value of each key: its jobs, their mean, and their control's."""
        for key in (key for key in self.keys if key not in SEED_KEYS):
            for value, rows in self.jobs.dropna(subset=self.metric.name).groupby(key, sort=False):
                control = rows[self.control[1]].mean() if self.control else None
                yield [f"{key}={value}", len(rows), rows[self.metric.name].mean(), control]

    def _range(self, name: str) -> str:
        ends = self.jobs[name].min(), self.jobs[name].max()
        places = 1 if max(ends) >= 2 else 3
        return " to ".join(dict.fromkeys(number(float(one), places) for one in ends))

    def change_by(self, key: str) -> Change | None:
        """Between jobs that differ in `key` alone. None if no two such have the metric."""
        others = [one for one in self.keys if one != key]
        seeds = [one for one in others if one in SEED_KEYS]
        jobs, name = self.jobs.dropna(subset=self.metric.name).assign(_all=0), self.metric.name
        settings = ["_all", *(one for one in others if one not in seeds)]
        low, high = self.metric.bounds or significance.UNBOUNDED
        found, by_value = [], dict(list(jobs.groupby(key, sort=False)))
        for values in combinations(by_value, 2):
            sides = [by_value[one] for one in values]
            is_paired = all(map(len, _in_common(sides, settings + seeds)))
            sides = _in_common(sides, settings + seeds * is_paired)
            if not all(map(len, sides)):
                continue
            before, after = (side.groupby(["_all", *seeds])[name].mean() for side in sides)
            if is_paired:
                difference = Uncertain.of(after - before, seeds)
            else:
                difference = Uncertain.of(after, seeds).less(Uncertain.of(before, seeds))
            means = before.mean(), after.mean()
            change = Change(key, values, means, difference, is_paired, len(by_value), high - low)
            if self.control:
                rival = " to ".join(number(float(side[self.control[1]].mean())) for side in sides)
                change = change._replace(control=f", while {self.control[0]} goes from {rival}")
            found.append(change)
        return max(found, key=lambda one: abs(one.difference.mean), default=None)


def _in_common(sides: Sequence[pandas.DataFrame], keys: Sequence[str]) -> list[pandas.DataFrame]:
    """The rows of each side for which the other has one with the same values of those keys."""
    return [one.merge(other[keys].drop_duplicates()) for one, other in (sides, sides[::-1])]
