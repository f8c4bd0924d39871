"""Compares one metric between the jobs of a sweep, to find what each swept key changed.

The jobs are the rows of a DataFrame, which has a column for each swept key and each figure. Two values
of a key are compared only between jobs that agree in all other keys, and within each seed if they can be.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import pandas

from graphmech.measurements.findings import Metric, number
from graphmech.measurements.significance import UNBOUNDED, NoisyValue
from graphmech.report.changes import Change, Gap, with_equal_decimals
from graphmech.store.comparing import SEED_KEYS

_CONSTANT = "_constant"
"""A column of zeros. pandas cannot group or merge by an empty list of keys, so each list gets this too."""
_TRANSCODER_KEY_PREFIXES = ("transcoder", "trace.")
"""The keys that affect only the transcoders, or the attribution graphs that are traced through them."""


def seed_keys(keys: Sequence[str]) -> list[str]:
    """Returns the keys that are seeds. Jobs that differ only in those are repeats of one setting."""
    return [key for key in keys if key in SEED_KEYS]


def setting_keys(keys: Sequence[str]) -> list[str]:
    """Returns the keys that are not seeds."""
    return [key for key in keys if key not in SEED_KEYS]


class Control(NamedTuple):
    """The baseline that is shown beside a metric."""

    label: str
    column: str


class Comparison(NamedTuple):
    """One metric over a sweep's jobs, with the swept keys that can affect it."""

    jobs: pandas.DataFrame
    keys: Sequence[str]
    metric: Metric

    @classmethod
    def of(
        cls, jobs: pandas.DataFrame, keys: Sequence[str], metric: Metric, uses_transcoders: bool
    ) -> "Comparison":
        """Returns a comparison in which one model does not count as several independent ones.

        A sweep may train many transcoders on one model. A metric that uses no transcoders cannot depend
        on their keys, so those are dropped, and jobs with the same weights and settings become their mean.
        The column `model_of` names, for each job, the first job that has the same weights.
        """
        names = [metric.name, *metric.controls.values()]
        columns = [str(name) for name in names if name in jobs]
        jobs = jobs.assign(**{column: pandas.to_numeric(jobs[column]) for column in columns})
        if uses_transcoders:
            return cls(jobs, keys, metric)

        keys = [key for key in keys if not key.startswith(_TRANSCODER_KEY_PREFIXES)]
        return cls(_average_jobs_of_one_model(jobs, keys, columns), keys, metric)

    @property
    def control(self) -> Control | None:
        """The first of the metric's controls that any job measured. A metric lists its strongest first."""
        measured_columns = self.jobs.dropna(axis=1, how="all").columns
        for label, name in self.metric.controls.items():
            if name in measured_columns:
                return Control(label, str(name))
        return None

    def summary(self) -> str:
        """Returns a sentence such as "Accuracy is 0.580 to 0.910, against 0.260 for chance."."""
        sentence = f"{self.metric.label} is {self._range_text(self.metric.name)}"
        if control := self.control:
            sentence += f", against {self._range_text(control.column)} for {control.label}"
        return f"{sentence}."

    def _range_text(self, column: str) -> str:
        lowest, highest = with_equal_decimals(self.jobs[column].min(), self.jobs[column].max())
        return lowest if lowest == highest else f"{lowest} to {highest}"

    def rows_by_value(self) -> Iterator[list[Any]]:
        """Yields a row for each value of each key: its number of jobs, their mean, and their control's."""
        measured_jobs = self.jobs.dropna(subset=self.metric.name)
        control = self.control
        for key in setting_keys(self.keys):
            for value, jobs in measured_jobs.groupby(key, sort=False):
                control_mean = jobs[control.column].mean() if control else None
                yield [f"{key}={value}", len(jobs), jobs[self.metric.name].mean(), control_mean]

    def changes(self) -> list[Change]:
        """Returns the change by each key that is not a seed, where there is one."""
        changes = [self.change_by(key) for key in setting_keys(self.keys)]
        return [change for change in changes if change is not None]

    def change_by(self, key: str) -> Change | None:
        """Returns what the key changes, or None if no two jobs with the metric differ in it alone."""
        jobs = self.jobs.dropna(subset=self.metric.name).assign(**{_CONSTANT: 0})
        jobs_by_value = dict(list(jobs.groupby(key, sort=False)))
        gaps = []
        for first, second in combinations(jobs_by_value, 2):
            if gap := self._gap(key, (first, second), jobs_by_value[first], jobs_by_value[second]):
                gaps.append(gap)
        if not gaps:
            return None
        testable_gaps = [gap for gap in gaps if gap.difference.seeds > 1]
        lowest, highest = self.metric.bounds or UNBOUNDED
        return Change(key, testable_gaps or gaps, len(jobs_by_value), highest - lowest)

    def _gap(
        self,
        key: str,
        values: tuple[str, str],
        first_jobs: pandas.DataFrame,
        second_jobs: pandas.DataFrame,
    ) -> Gap | None:
        """Compares the jobs of two values of a key, or returns None if they share no other settings."""
        other_keys = [other for other in self.keys if other != key]
        seeds, settings = seed_keys(other_keys), setting_keys(other_keys)
        # A paired comparison matches the seeds too. If no seeds match, the settings alone must do.
        first, second = _matching_jobs(first_jobs, second_jobs, settings + seeds)
        is_paired = not first.empty
        if not is_paired:
            first, second = _matching_jobs(first_jobs, second_jobs, settings)
        if first.empty:
            return None

        # Each seed gives one value, which is its mean over the other settings.
        before = first.groupby([_CONSTANT, *seeds])[self.metric.name].mean()
        after = second.groupby([_CONSTANT, *seeds])[self.metric.name].mean()
        if is_paired:
            difference = NoisyValue.of(after - before, seeds)
        else:
            difference = NoisyValue.of(after, seeds).less(NoisyValue.of(before, seeds))

        control_clause = ""
        if control := self.control:
            control_before = number(float(first[control.column].mean()))
            control_after = number(float(second[control.column].mean()))
            control_clause = (
                f", while {control.label} goes from {control_before} to {control_after}"
            )
        return Gap(values, (before.mean(), after.mean()), difference, is_paired, control_clause)


def _average_jobs_of_one_model(
    jobs: pandas.DataFrame, keys: Sequence[str], columns: Sequence[str]
) -> pandas.DataFrame:
    """Returns one row for all jobs that share their weights and settings, with the columns' means."""
    # With the weights fixed, `seed` only draws other test examples, so it makes no independent repeat.
    # It stays one of the comparison's keys, since it still pairs up the jobs of different models.
    identity = ["model_of", *(key for key in keys if key != "seed")]
    groups = jobs.groupby(identity, dropna=False)
    means = {column: groups[column].transform("mean") for column in columns}
    return jobs.assign(**means).drop_duplicates(identity)


def _matching_jobs(
    first: pandas.DataFrame, second: pandas.DataFrame, keys: Sequence[str]
) -> tuple[pandas.DataFrame, pandas.DataFrame]:
    """Returns the jobs of each side for which the other side has one with the same values of the keys."""
    columns = [_CONSTANT, *keys]
    matched_first = first.merge(second[columns].drop_duplicates())
    matched_second = second.merge(first[columns].drop_duplicates())
    return matched_first, matched_second


def changes_on_a_page(comparisons: Sequence[Comparison]) -> list[list[Change]]:
    """Returns each comparison's changes, with their tests corrected for all the others on the page."""
    by_comparison = [comparison.changes() for comparison in comparisons]
    tested = [change for changes in by_comparison for change in changes if change.seeds > 1]
    test_count = max(1, len(tested))
    return [
        [change._replace(tests_on_page=test_count) for change in changes]
        for changes in by_comparison
    ]
