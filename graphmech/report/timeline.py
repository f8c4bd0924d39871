"""Figures across a run's snapshots: timeline.csv, timeline.png and report.html."""

import math
from collections.abc import Mapping
from pathlib import Path

import pandas

from graphmech.config.settings import BUILT_IN_MEASUREMENTS
from graphmech.measurements.measurement import Result
from graphmech.metrics.algorithm import in_words
from graphmech.programs.listing import listing
from graphmech.programs.record import PROGRAM_FILE, Record
from graphmech.report.style import BLUE, GREY, PALETTE, UNIT_RANGE, figure, legend_below, render
from graphmech.report.sweep_figures import PLOTTED, SHARE, Plotted
from graphmech.store.files import write_atomically, write_table
from graphmech.tasks.setup import Setup

_ACROSS = 3


def write_timeline(
    setup: Setup, results: Mapping[int, Mapping[str, Result]], out: Path
) -> pandas.DataFrame:
    rows = [
        {"step": step}
        | {name: value for one in found.values() for name, value in one.figures.items()}
        for step, found in results.items()
    ]
    write_table(out / "timeline.csv", rows)
    table = pandas.DataFrame(rows).apply(pandas.to_numeric)
    own = {
        name: Plotted(name, f"from your measurement {measurement}")
        for found in results.values()
        for measurement, result in found.items()
        if measurement not in BUILT_IN_MEASUREMENTS
        for name in result.figures
    }
    shown = {
        key: one
        for key, one in (PLOTTED | own).items()
        if key in table and table[key].notna().any()
    }
    _draw(table, shown, out / "timeline.png")
    stories = [
        (row["step"], in_words(row, setup.task))
        for row in rows
        if {"mechanism/pairs", "program/confirmed"} & row.keys()
    ]
    records = {
        step: found["program"].files.get(PROGRAM_FILE)
        for step, found in results.items()
        if "program" in found
    }
    programs = {
        step: listing(Record(**one).code)
        for step, one in records.items()
        if one and one["confirmed"]
    }
    page = render(
        "timeline.html",
        asked=setup.settings.evaluates,
        picture=out / "timeline.png",
        shown=shown,
        rows=rows,
        stories=stories,
        programs=programs,
    )
    write_atomically(out / "report.html", page)
    return table


def _draw(table: pandas.DataFrame, shown: Mapping[str, Plotted], path: Path) -> None:
    layers = [
        name
        for name in table
        if name.startswith(("mechanism/merge_layer", "mechanism/read_layer/"))
    ]
    layers = [name for name in layers if table[name].notna().any()]
    down = max(1, math.ceil((len(shown) + bool(layers)) / _ACROSS))
    span = table["step"].max() or 1
    with figure(path, 11, 2.9 * down) as drawing:
        for number, (key, plotted) in enumerate(shown.items(), start=1):
            axes = drawing.add_subplot(down, _ACROSS, number, title=plotted.name)
            axes.plot("step", key, data=table, color=BLUE, marker="o", ms=3.5, label="_")
            if plotted.control is not None and plotted.control in table:
                axes.plot(
                    "step",
                    plotted.control,
                    data=table,
                    color=GREY,
                    ls="--",
                    lw=1.1,
                    label=plotted.control_name.capitalize(),
                )
                legend_below(axes)
            if plotted.bounds == SHARE:
                axes.set_ylim(UNIT_RANGE)
        if layers:
            axes = drawing.add_subplot(down, _ACROSS, len(shown) + 1, title="Median layer")
            for name, colour in zip(layers, PALETTE, strict=False):
                label = "Merge" if "merge" in name else f"Edge {name.rpartition('/')[2]} is read"
                axes.plot(
                    "step",
                    name,
                    data=table,
                    color=colour,
                    marker="o",
                    ms=3.5,
                    alpha=0.8,
                    label=label,
                )
            axes.set_yticks(range(1, int(table[layers].max().max()) + 1))
            legend_below(axes)
        for axes in drawing.axes:
            axes.set(xlabel="Training step", xlim=(-0.03 * span, 1.03 * span))
