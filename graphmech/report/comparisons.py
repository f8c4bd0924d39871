"""What a swept key changed, and how sure that is. Seeds are the only source of that certainty."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import pandas
from scipy.stats import t as student

from graphmech.report.style import number
from graphmech.store.comparing import SEED_KEYS

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)


_NEED_NO_TRANSCODERS = (
    "accuracy/",
    "look_ahead/",
    "program/",
    "mechanism/",
    "memorization/",
    "causal/context_reliance",
)


def keys_that_can_affect(figure: str, keys: Sequence[str]) -> list[str]:
    is_the_models = figure.startswith(_NEED_NO_TRANSCODERS)
    return [key for key in keys if not (is_the_models and key.startswith(("transcoder", "trace.")))]


def one_row_a_model(jobs: pandas.DataFrame, keys: Sequence[str], figure: str) -> pandas.DataFrame:
    """Jobs that hold the same weights, and differ in nothing that bears on the figure, become their mean."""
    if "model_of" not in jobs or not figure.startswith(_NEED_NO_TRANSCODERS):
        return jobs
    settings = ["model_of", *(key for key in keys_that_can_affect(figure, keys) if key != "seed")]
    alike = jobs.assign(**{figure: pandas.to_numeric(jobs[figure])}).groupby(settings, dropna=False)
    return jobs.assign(**{figure: alike[figure].transform("mean")}).drop_duplicates(settings)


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


def change_by(
    jobs: pandas.DataFrame, key: str, swept: Sequence[str], figure: str, bounds: Bounds
) -> Change | None:
    """Jobs are compared only with those that differ in `key` alone. None if no two such have the figure."""
    jobs, swept = one_row_a_model(jobs, swept, figure), keys_that_can_affect(figure, swept)
    if key not in swept:
        return None
    jobs = jobs.assign(**{figure: pandas.to_numeric(jobs[figure]), "_all": 0})
    others, seeds = (
        [one for one in swept if one != key and wanted(one)]
        for wanted in (bool, SEED_KEYS.__contains__)
    )
    table = jobs.pivot_table(figure, ["_all", *others], key, sort=False)
    matched = [
        table[[a, b]].dropna().groupby(["_all", *seeds]).mean() for a, b in combinations(table, 2)
    ]
    matched = [by_seed for by_seed in matched if len(by_seed)]
    if not matched:
        return None
    widest = max(matched, key=lambda by_seed: abs(by_seed.mean().diff().iloc[1]))
    differences, span = widest.iloc[:, 1] - widest.iloc[:, 0], bounds[1] - bounds[0]
    sure = interval(differences, (-span, span), 1 - 0.05 / len(matched))
    return Change(key, tuple(widest), tuple(widest.mean()), len(widest), sure, table.shape[1])
