"""Means over seeds with their 95% t-intervals, as text and as lines."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas
import seaborn
from matplotlib.axes import Axes

from graphmech.measurements.significance import interval, seeds_to_decide
from graphmech.measurements.tally import under
from graphmech.report.style import UNIT_RANGE

RATIO = "Selection ratio ρ"


def mean(values: pandas.Series, places: int = 2) -> str:
    return f"{values.mean():z.{places}f}" if values.notna().any() else "undefined"


def with_interval(values: pandas.Series, places: int = 2) -> str:
    low, high = interval(values)
    return mean(values, places) + ("" if math.isnan(low) else f" ± {(high - low) / 2:.{places}f}")


def share(values: pandas.Series, places: int = 2) -> str:
    """Its interval is cut to what a share can be."""
    low, high = interval(values, (0, 1))
    bounds = "" if math.isnan(low) else f" [{low:z.{places}f}, {high:.{places}f}]"
    return mean(values, places) + bounds


def seeds_needed(values: pandas.Series, effect: float) -> int:
    """The fewest that tell such an effect from none, four times in five, at the spread of `values`."""
    return seeds_to_decide(effect, values.std())


def seeds_to_tell_from(values: pandas.Series, threshold: float) -> int:
    return seeds_needed(values, values.mean() - threshold)


def each(values: pandas.Series, places: int = 0, missing: str = "undefined") -> str:
    return ", ".join(missing if math.isnan(one) else f"{one:.{places}f}" for one in values)


def by_layer(layers: pandas.DataFrame, column: str) -> dict[str, str]:
    written = with_interval if column == "nodes_included" else share
    return {f"L{n}": written(values) for n, values in layers.groupby("layer")[column]}


def markdown(rows: Sequence[Mapping[str, object]]) -> str:
    lines = [" | ".join(rows[0]), *(" | ".join(map(str, row.values())) for row in rows)]
    header, *body = (f"| {line} |" for line in lines)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def band(
    axes: Axes, rows: pandas.DataFrame, x: str, y: str, colour: Any, label: str, most: float = 1
) -> None:
    """`most` is the largest value that `y` can take."""
    seaborn.lineplot(
        rows,
        x=x,
        y=y,
        errorbar=lambda values: interval(values, (0, most)),
        err_kws={"alpha": 0.13, "lw": 0},
        color=colour,
        label=label,
        legend=False,
        marker="o",
        ms=4,
        ax=axes,
    )
    axes.set(ylim=UNIT_RANGE, ylabel=None)


def control(
    axes: Axes, rows: pandas.DataFrame, x: str, y: str, colour: Any, label: str | None = None
) -> None:
    axes.plot(rows.groupby(x)[y].mean(), color=colour, ls="--", lw=1.1, label=label)


LEAST_LEAD = 0.05
"""In layers. A smaller one is no direction, however sure it is."""


def direction(figures: Mapping[str, float | None]) -> str | None:
    """Of the search, by patching's `lead`. None where the evidence is no walk, or too scarce."""
    found = under("mechanism/", figures)
    if "lead" not in found:
        return None
    if abs(found["lead"]) < LEAST_LEAD or found.get("lead/low", 1) * found.get("lead/high", 1) <= 0:
        return "undecided"
    return "forward" if found["lead"] > 0 else "backward"


def program_direction(figures: Mapping[str, float | None]) -> str | None:
    """ "forward", "backward", "both" or "neither". None without a confirmed program."""
    forward, backward = (figures.get(f"program/{way}_steps") for way in ("forward", "backward"))
    if forward is None or backward is None:
        return None
    return ("both" if backward else "forward") if forward else "backward" if backward else "neither"
