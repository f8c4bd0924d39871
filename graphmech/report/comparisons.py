"""What a swept key changed, and how sure that is. Seeds are the only source of that certainty."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import networkx
import numpy
import pandas

from graphmech.measurements import significance
from graphmech.measurements.findings import Metric, counted, number
from graphmech.measurements.significance import FTest, Uncertain
from graphmech.store.comparing import SEED_KEYS


class Gap(NamedTuple):
    """How a metric differs between two values of a key."""

    values: tuple[str, str]
    means: tuple[float, float]
    difference: Uncertain
    is_paired: bool
    control: str
    """What the metric's control does meanwhile, as the end of a sentence."""


class Change(NamedTuple):
    """What one key does to a metric. It is tested once, over all of its values."""

    key: str
    gaps: Sequence[Gap]
    """Those that rest on several seeds, unless none does."""
    value_count: int
    """How many values the key has, with those that are in no gap."""
    span: float
    """The largest change that is possible."""
    family: int = 1
    """How many changes its page tests."""

    @property
    def seeds(self) -> int:
        return min(gap.difference.seeds for gap in self.gaps)

    @property
    def widest(self) -> Gap:
        return max(self.gaps, key=lambda gap: abs(gap.difference.mean))

    @property
    def level(self) -> float:
        """By Bonferroni's rule, the page's tests share one 5% chance of a false alarm."""
        return significance.LEVEL / self.family

    @property
    def _compared_values(self) -> networkx.Graph:
        return networkx.Graph([gap.values for gap in self.gaps])

    @property
    def test(self) -> FTest:
        compared = self._compared_values
        free_differences = len(compared) - networkx.number_connected_components(compared)
        return FTest([gap.difference for gap in self.gaps], free_differences)

    @property
    def is_shown(self) -> bool:
        return self.seeds > 1 and self.test.p_value < self.level

    def __str__(self) -> str:
        return " ".join([*self._what_moved(), *self._how_sure()])

    def _what_moved(self) -> Iterator[str]:
        gap, compared_count = self.widest, len(self._compared_values)
        before, after = _written_alike(gap.means)
        which = ""
        if compared_count < self.value_count:
            which = (
                f", the widest gap among the {compared_count} of its {self.value_count} values "
                "that have enough jobs to compare"
            )
        elif compared_count > 2:
            which = f", the widest gap among its {compared_count} values"
        yield (
            f"From {self.key}={gap.values[0]} to {gap.values[1]}{which}, it goes from "
            f"{before} to {after}{gap.control}."
        )
        if not all(gap.is_paired for gap in self.gaps):
            yield "Values with no seed in common are compared unpaired."

    def _how_sure(self) -> Iterator[str]:
        if self.seeds < 2:
            yield "That rests on a single seed."
            return
        most_seeds = max(gap.difference.seeds for gap in self.gaps)
        seeds = str(self.seeds) if self.seeds == most_seeds else f"{self.seeds} to {most_seeds}"
        if math.isnan(self.test.p_value):
            yield f"The {seeds} seeds agree exactly, so their noise is unknown."
            return
        verdict = "matters" if self.is_shown else "is not shown to matter"
        evidence = self._interval() if len(self.gaps) == 1 else self._p_value()
        yield f"{self.key} {verdict}: over {seeds} seeds, {evidence}."
        if self.is_shown and len(self.gaps) > 1:
            yield "That test does not say which of the values differ."
        if not self.is_shown and self.test.effect:
            needed = self.test.seeds_to_decide(self.level)
            if needed < significance.MOST_SEEDS:
                yield f"If an effect of this size is real, {counted(needed, 'seed')} would decide."

    def _interval(self) -> str:
        low, high = self.widest.difference.interval((-self.span, self.span), self.level)
        widened = f", widened for the {self.family} tests on this page," if self.family > 1 else ""
        return f"the 95% interval of the change{widened} is {low:+.3f} to {high:+.3f}"

    def _p_value(self) -> str:
        p_value = self.test.p_value
        found = "p < 0.000001" if p_value < 1e-6 else f"p = {_two_digits(p_value)}"
        tests = f"each of the {self.family} tests on this page" if self.family > 1 else "it"
        return (
            f"one F-test of the {len(self._compared_values)} values gives {found}, where {tests} "
            f"needs p < {_two_digits(self.level)}"
        )


def _written_alike(ends: tuple[float, float]) -> list[str]:
    """Writes both with as many decimals, as in 1.0 and 5.7."""
    places = 1 if max(ends) >= 2 else 3
    return [number(float(end), places) for end in ends]


def _two_digits(probability: float) -> str:
    """Writes 0.0000712 as 0.000071."""
    return numpy.format_float_positional(probability, 2, fractional=False, trim="-")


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
        return " to ".join(dict.fromkeys(_written_alike(ends)))

    def change_by(self, key: str) -> Change | None:
        """Between jobs that differ in `key` alone. None if no two such have the metric."""
        jobs = self.jobs.dropna(subset=self.metric.name).assign(_all=0)
        by_value = dict(list(jobs.groupby(key, sort=False)))
        pairs = (self._gap(key, by_value, values) for values in combinations(by_value, 2))
        gaps = [gap for gap in pairs if gap is not None]
        if not gaps:
            return None
        testable = [gap for gap in gaps if gap.difference.seeds > 1]
        low, high = self.metric.bounds or significance.UNBOUNDED
        return Change(key, testable or gaps, len(by_value), high - low)

    def _gap(
        self, key: str, by_value: Mapping[str, pandas.DataFrame], values: tuple[str, str]
    ) -> Gap | None:
        """Compares two values, or gives None if they never meet under the same other settings."""
        others = [other for other in self.keys if other != key]
        seeds = [other for other in others if other in SEED_KEYS]
        settings = ["_all", *(other for other in others if other not in seeds)]
        unmatched = [by_value[value] for value in values]
        sides = _in_common(unmatched, settings + seeds)
        is_paired = not sides[0].empty
        if not is_paired:
            sides = _in_common(unmatched, settings)
        if sides[0].empty:
            return None
        before, after = (side.groupby(["_all", *seeds])[self.metric.name].mean() for side in sides)
        if is_paired:
            difference = Uncertain.of(after - before, seeds)
        else:
            difference = Uncertain.of(after, seeds).less(Uncertain.of(before, seeds))
        control = ""
        if self.control:
            label, name = self.control
            rival = " to ".join(number(float(side[name].mean())) for side in sides)
            control = f", while {label} goes from {rival}"
        return Gap(values, (before.mean(), after.mean()), difference, is_paired, control)


def _in_common(sides: Sequence[pandas.DataFrame], keys: Sequence[str]) -> list[pandas.DataFrame]:
    """The rows of each side for which the other has one with the same values of those keys."""
    return [one.merge(other[keys].drop_duplicates()) for one, other in (sides, sides[::-1])]


def changes_on_a_page(comparisons: Sequence[Comparison]) -> list[list[Change]]:
    """Gives each comparison's changes, with their tests corrected for all the others on the page."""
    by_comparison = [comparison.changes() for comparison in comparisons]
    tested = sum(change.seeds > 1 for changes in by_comparison for change in changes)
    family = max(1, tested)
    return [[change._replace(family=family) for change in changes] for changes in by_comparison]
