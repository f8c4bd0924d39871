"""Draws a `Picture` with matplotlib, with room for however many labels it has.

`draw` first plans a `_Layout` from the lengths of the labels, and then draws panel by panel. All sizes
are in inches, and the margins were chosen by eye.

A main series has a colour of its own. An annotation, such as a control or error bars, takes the colour
of the main series before it.
"""

import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import seaborn
from matplotlib.axes import Axes

from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.report import style

ANNOTATION_MARKS = ("control", "faint", "dots", "spans")

_MARKERS = "osD^vPX<"
"""One of matplotlib's marker shapes for each colour."""
_CONTROL_DASHES = ("--", ":")
"""The line styles of the first and the second control of a series."""
_MAX_POINTS_WITH_MARKERS = 24
_MAX_BARS_WITH_VALUES = 4
_MIN_PRINTED_CELL = 0.05
"""A heatmap's cell whose value is nearer to 0 is left blank."""

# Labels are wrapped to so many characters.
_TICK_CHARACTERS = 20
_LEGEND_CHARACTERS = 30
# The room that text takes, roughly.
_CHARACTER_WIDTH = 0.08
_LINE_HEIGHT = 0.17

_MIN_PANEL_WIDTH = 3.5
_AXES_HEIGHT = 2.4
_Y_AXIS_WIDTH = 0.6
_MAX_LABELS_LENGTH = 12
"""The most room for one panel's ticks, or for the legend. A sweeper may try hundreds of values."""


def wrapped(text: str, width: int = _TICK_CHARACTERS) -> str:
    """Returns the text with each of its lines wrapped to so many characters."""
    lines = text.split("\n")
    return "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in lines)


class _Size(NamedTuple):
    width: float
    height: float


class _Layout(NamedTuple):
    """The size of a whole picture, its grid of panels, and the place of its legend."""

    size: _Size
    rows: int
    columns: int
    legend_position: dict[str, Any]
    """Matplotlib's arguments for the legend, where all panels share one."""


def draw(picture: Picture, path: Path) -> None:
    """Draws the picture and saves it. A PNG is sized for the screen, and a PDF or SVG for a paper."""
    for_print = style.is_for_print(path)
    all_labels = _distinct_main_labels(picture.panels)
    # Where one panel has all the labels, each keeps its colour throughout, and one legend serves.
    shares_legend = any(set(all_labels) <= set(_main_labels(panel)) for panel in picture.panels)
    layout = _plan_layout(picture, shares_legend, for_print)

    with style.figure(path, layout.size.width, layout.size.height) as figure:
        all_handles: dict[str, Any] = {}
        for number, panel in enumerate(picture.panels, start=1):
            axes = figure.add_subplot(layout.rows, layout.columns, number)
            labels = _main_labels(panel)
            is_labelled = any(labels)
            _draw_panel(axes, panel, all_labels if shares_legend and is_labelled else labels)

            handles, texts = axes.get_legend_handles_labels()
            panel_handles = dict(zip(texts, handles, strict=True))
            all_handles |= panel_handles
            if panel_handles and not shares_legend:
                _add_legend_below(axes, panel_handles, layout, for_print)
        if all_handles and shares_legend:
            title = wrapped(picture.legend_title)
            figure.legend(all_handles.values(), all_handles, title=title, **layout.legend_position)


def _main_labels(panel: Panel) -> list[str]:
    """Returns the label of each series that gets a colour of its own. A label may be empty."""
    colourless_marks = (*ANNOTATION_MARKS, "cells")
    return [series.label for series in panel.series if series.mark not in colourless_marks]


def _distinct_main_labels(panels: Sequence[Panel]) -> list[str]:
    labels = [label for panel in panels for label in _main_labels(panel) if label]
    return list(dict.fromkeys(labels))


def _categories(panel: Panel) -> list[str]:
    """Returns the distinct texts among the panel's x values. There are none if its x axis is numeric."""
    texts = [x for series in panel.series for x in series.x if isinstance(x, str)]
    return list(dict.fromkeys(texts))


def _text_size(labels: Iterable[str]) -> _Size:
    """Estimates the size of a box that can hold any one of the labels."""
    lines_by_label = [label.split("\n") for label in labels]
    most_characters = max((len(line) for lines in lines_by_label for line in lines), default=0)
    most_lines = max((len(lines) for lines in lines_by_label), default=1)
    return _Size(_CHARACTER_WIDTH * most_characters, _LINE_HEIGHT * most_lines)


def _panel_size(panel: Panel) -> _Size:
    """Estimates the size that a panel needs for its title and its ticks."""
    ticks = [wrapped(category) for category in _categories(panel)]
    tick, title = _text_size(ticks), _text_size([panel.title])
    ticks_width = min(_MAX_LABELS_LENGTH, (tick.width + 0.2) * len(ticks))
    width = max(_MIN_PANEL_WIDTH, title.width + _Y_AXIS_WIDTH, ticks_width + _Y_AXIS_WIDTH)
    return _Size(width, _AXES_HEIGHT + tick.height + title.height)


def _legend_size(picture: Picture) -> _Size:
    """Estimates the size of a legend in one column. Its height is 0 if no series has a label."""
    all_series = [series for panel in picture.panels for series in panel.series]
    labels = {wrapped(series.label, _LEGEND_CHARACTERS) for series in all_series if series.label}
    entry = _text_size([*labels, wrapped(picture.legend_title)])
    if not labels:
        return _Size(entry.width, 0)
    entry_count = len(labels) + 1  # with the title
    return _Size(entry.width, min(_MAX_LABELS_LENGTH, (entry.height + 0.07) * entry_count))


def _plan_layout(picture: Picture, shares_legend: bool, for_print: bool) -> _Layout:
    panel_count = len(picture.panels)
    has_two_columns = panel_count == 4 or (for_print and panel_count > 4)
    columns = 2 if has_two_columns else min(3, panel_count)
    rows = math.ceil(panel_count / columns)
    sizes = [_panel_size(panel) for panel in picture.panels]
    panel = _Size(max(size.width for size in sizes), max(size.height for size in sizes))
    legend = _legend_size(picture)

    if for_print:
        # The width is one column of a paper or both. Text is smaller, and legends go below.
        fits_one_column = columns == 1 and panel.width < 5
        width = style.COLUMN_INCHES if fits_one_column else style.PAGE_INCHES
        legend_columns = max(1, int(width / (0.7 * legend.width + 0.5)))
        panel_height = 0.75 * panel.height
        if shares_legend:
            height = rows * panel_height + 0.8 * legend.height / legend_columns
        else:
            height = rows * (panel_height + 0.45)
        below = {"loc": "outside lower center", "ncols": legend_columns}
        return _Layout(_Size(width, height), rows, columns, below)

    # On the screen, a shared legend stands to the right, and a panel's own legend below it.
    width = columns * panel.width
    if shares_legend:
        if legend.height:
            width += legend.width + 0.7
        height = max(rows * panel.height, legend.height)
    else:
        height = rows * (panel.height + 0.6)
    return _Layout(_Size(width, height), rows, columns, {"loc": "outside right center"})


def _add_legend_below(
    axes: Axes, handles: dict[str, Any], layout: _Layout, for_print: bool
) -> None:
    """Gives one panel a legend of its own, in two columns if those fit."""
    room = layout.size.width / layout.columns
    if not for_print:
        room += 0.8
    columns = 2 if 2 * _text_size(handles).width < room else 1
    axes.legend(
        handles.values(), handles, ncols=columns, loc="upper center", bbox_to_anchor=(0.5, -0.24)
    )


def _draw_panel(axes: Axes, panel: Panel, labels: Sequence[str]) -> None:
    """Draws one panel. A main series gets its colour from the index of its label in `labels`."""
    axes.set_title(panel.title)
    if panel.series and panel.series[0].mark == "cells":
        _draw_heatmap(axes, panel.series)
        axes.set_xlabel(panel.x_label)
        return
    painter = _SeriesPainter(axes, panel, labels)
    for series in panel.series:
        painter.draw(series)
    _finish_axes(axes, panel)


class _SeriesPainter:
    """Draws the series of one panel in turn, and remembers what a series takes from those before it."""

    def __init__(self, axes: Axes, panel: Panel, labels: Sequence[str]) -> None:
        self.axes = axes
        self.labels = labels or [""]  # a panel of annotations alone still needs one colour
        palette = style.PALETTE if len(self.labels) <= len(style.PALETTE) else "viridis"
        self.colours = seaborn.color_palette(palette, len(self.labels))

        # Bars or points in one category would hide each other, so the colours share out its width.
        marks = {series.mark for series in panel.series}
        self.categories = _categories(panel)
        self.is_side_by_side = bool(self.categories and marks & {"bars", "dots", "points"})
        self.category_width = 0.8 if "bars" in marks else 0.4

        self.colour_index = 0
        self.dashes = cycle(_CONTROL_DASHES)
        self.top_of_areas = numpy.zeros(1)

    def draw(self, series: Series) -> None:
        if series.mark not in ANNOTATION_MARKS:
            is_listed = series.label in self.labels
            self.colour_index = self.labels.index(series.label) if is_listed else 0
            self.dashes = cycle(_CONTROL_DASHES)
        axes = self.axes
        x = self._x_positions(series)
        y = numpy.array(series.y, dtype=float)
        colour = self.colours[self.colour_index]
        marker = _MARKERS[self.colour_index % len(_MARKERS)]
        common: dict[str, Any] = {"color": colour, "label": _legend_label(series)}

        match series.mark:
            case "line":
                marker = marker if len(x) <= _MAX_POINTS_WITH_MARKERS else ""
                axes.plot(x, y, marker=marker, markersize=3.5, **common)
            case "control":
                marker = "x" if self.is_side_by_side else ""
                dashes = next(self.dashes)
                axes.plot(
                    x, y, linestyle=dashes, linewidth=1.1, marker=marker, markersize=5, **common
                )
            case "faint":
                axes.plot(x, y, linewidth=0.7, alpha=0.45, **common)
            case "spans":
                # Each two points in a row are one error bar, and matplotlib draws a line per column.
                axes.plot(x.reshape(-1, 2).T, y.reshape(-1, 2).T, linewidth=1, color=colour)
            case "area":
                bottom = self.top_of_areas
                self.top_of_areas = bottom + numpy.nan_to_num(y)
                axes.fill_between(x, bottom, self.top_of_areas, lw=0, **common)
            case "bars":
                bars = axes.bar(x, y, width=self.category_width / len(self.labels), **common)
                if len(x) * len(self.labels) <= _MAX_BARS_WITH_VALUES:
                    axes.bar_label(bars, fmt="{:.2f}", fontsize="small", padding=2)
            case _:
                if series.mark == "dots":  # they stand just beside the mean's error bar
                    x += 0.05
                axes.scatter(x, y, s=10, marker=marker, alpha=0.6, lw=0, **common)

    def _x_positions(self, series: Series) -> numpy.ndarray:
        """Returns where a series' points go on the x axis, on which categories stand at 0, 1, 2, ..."""
        if not self.categories:
            return numpy.array(series.x, dtype=float)
        positions = numpy.array([self.categories.index(x) for x in series.x], dtype=float)
        if self.is_side_by_side:
            slots_from_centre = self.colour_index - (len(self.labels) - 1) / 2
            positions += self.category_width * slots_from_centre / len(self.labels)
        return positions


def _legend_label(series: Series) -> str:
    if not series.label:
        return ""
    # matplotlib hides a label that starts with _, so an invisible character goes first.
    return "\N{WORD JOINER}" + wrapped(series.label, _LEGEND_CHARACTERS)


def _finish_axes(axes: Axes, panel: Panel) -> None:
    """Sets the labels, ticks and limits of a panel whose series are drawn."""
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    if categories := _categories(panel):
        axes.set_xticks(range(len(categories)), [wrapped(category) for category in categories])
        axes.set_xlim(-0.5, len(categories) - 0.5)

    # The y axis includes 0 and, for a proportion, its whole range, so that a small change looks small.
    # A bound within ±1 is taken to be a proportion's. Wider ones, such as infinity, are left out.
    values = [y for series in panel.series for y in series.y if y is not None]
    proportion_bounds = [bound for bound in panel.bounds or () if abs(bound) <= 1]
    in_view = [*values, 0, *proportion_bounds]
    lowest, highest = min(in_view), max(in_view)
    span = highest - lowest if highest > lowest else 1
    axes.set_ylim(lowest - 0.015 * span, highest + 0.06 * span)

    if panel.diagonal:
        axes.axline((0, 0), slope=1, color=style.GREY, linestyle="--", linewidth=1)
    if not values:
        axes.text(0.5, 0.5, "not measured", ha="center", color=style.GREY, transform=axes.transAxes)


def _draw_heatmap(axes: Axes, rows: Sequence[Series]) -> None:
    """Draws each series as one row of cells, whose values lie between -1 and 1."""
    values = numpy.array([row.y for row in rows], dtype=float)
    texts = [
        [f"{value:.2f}" if abs(value) >= _MIN_PRINTED_CELL else "" for value in row]
        for row in values
    ]
    seaborn.heatmap(
        values,
        ax=axes,
        xticklabels=rows[0].x,
        yticklabels=[row.label for row in rows],
        cmap=style.EFFECT_COLOURS,
        vmin=-1,
        vmax=1,
        cbar=False,
        linewidths=0.6,
        annot=texts,
        fmt="",
        annot_kws={"size": "x-small"},
    )
    axes.tick_params(length=0, rotation=0)
