"""Figures of how far ahead the model looks, and of how its program was tested."""

from pathlib import Path

import pandas
import seaborn
from matplotlib.axes import Axes

from graphmech.metrics.look_ahead import RELIABLE, distances_in
from graphmech.metrics.tally import Scalars
from graphmech.report.style import BLUE, FAINT, GREY, PALETTE, UNIT_RANGE, Tables, figure

_FEWEST_SHOWN = 10


def shown_distances(metrics: Scalars) -> list[int]:
    """A share of a handful of choices would draw the eye, and show nothing."""
    counts = {left: metrics[f"look_ahead/{left}/steps"] or 0 for left in distances_in(metrics)}
    return [left for left, count in counts.items() if count >= _FEWEST_SHOWN]


def draw_program_tests(metrics: Scalars, tables: Tables, path: Path) -> None:
    has_choices, swaps = bool(shown_distances(metrics)), tables.get("program_swaps")
    count = has_choices + (swaps is not None)
    with figure(path, 5.5 * count, 3.4) as drawing:
        panels = drawing.subplots(1, count, squeeze=False)[0]
        if has_choices:
            _draw_look_ahead(panels[0], metrics)
        if swaps is not None:
            _draw_swaps(panels[-1], swaps)


def _draw_look_ahead(axes: Axes, metrics: Scalars) -> None:
    distances = shown_distances(metrics)
    right, chance, steps = (
        [metrics[f"look_ahead/{left}{ending}"] for left in distances]
        for ending in ("", "/chance", "/steps")
    )
    rows = pandas.DataFrame({"left": distances, "right": right, "chance": chance})
    axes.axhline(RELIABLE, color=FAINT, lw=1, label=f"Reliable ({RELIABLE})")
    axes.plot("left", "right", data=rows, color=BLUE, marker="o", ms=4, label="Model")
    axes.plot(
        "left", "chance", data=rows, color=GREY, ls="--", lw=1.1, marker="o", ms=3, label="Chance"
    )
    axes.set_xticks(
        distances, [f"{left}\n({n:,})" for left, n in zip(distances, steps, strict=True)]
    )
    axes.set(
        title="How far it looks ahead",
        xlabel="Edges left (choices)",
        ylabel="Share of choices made rightly",
        ylim=UNIT_RANGE,
    )
    axes.legend(fontsize=8, loc="lower left")


def _draw_swaps(axes: Axes, swaps: pandas.DataFrame) -> None:
    lines = swaps.groupby("line")
    colours = PALETTE if len(lines) <= len(PALETTE) else seaborn.color_palette("husl", len(lines))
    for (line, rows), colour in zip(lines, colours, strict=False):
        axes.scatter(
            "program", "model", data=rows, s=8, color=colour, alpha=0.6, lw=0, label=f"Line {line}"
        )
    axes.axline((0, 0), slope=1, color=GREY, ls="--", lw=1)
    axes.set(
        title=f"Swapping one line ({swaps['pair'].nunique()} pairs)",
        xlabel="Effect in the program",
        ylabel="Effect in the model",
    )
    axes.legend(
        fontsize=8,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        markerscale=1.8,
        handletextpad=0,
        ncols=1 + len(lines) // 13,
    )
