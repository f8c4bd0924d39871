"""Draws a `Picture`, with room for however many labels it has."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import seaborn
from matplotlib.axes import Axes

from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.report import style

FOLLOWERS = ("control", "faint", "dots", "spans")
_MARKERS = "osD^vPX<"
_LINE_CHARACTERS = 20
_CHARACTER_INCHES, _LINE_INCHES = 0.08, 0.17
_MOST_INCHES = 12
"""For one panel's ticks, or the legend. A sweeper may try hundreds of values."""


def wrapped(text: str, width: int = _LINE_CHARACTERS) -> str:
    lines = text.split("\n")
    return "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in lines)


def _inches(labels: Iterable[str]) -> tuple[float, float]:
    """About the width and the height of a box that holds any one of them."""
    lines = [label.split("\n") for label in labels] or [[""]]
    longest = max(len(line) for one in lines for line in one)
    return _CHARACTER_INCHES * longest, _LINE_INCHES * max(map(len, lines))


def _leaders(panel: Panel) -> list[str]:
    return [one.label for one in panel.series if one.mark not in (*FOLLOWERS, "cells")]


def _categories(panel: Panel) -> dict[str, str]:
    """With the text of each one's tick."""
    texts = (x for one in panel.series for x in one.x if isinstance(x, str))
    return {x: wrapped(x) for x in texts}


def _size(panel: Panel) -> tuple[float, float]:
    ticks = _categories(panel).values()
    (width, height), (title_width, title_height) = _inches(ticks), _inches([panel.title])
    across = max(3.5, title_width + 0.6, min(_MOST_INCHES, (width + 0.2) * len(ticks)) + 0.6)
    return across, 2.4 + height + title_height


def draw(picture: Picture, path: Path) -> None:
    """A vector file is as wide as one column of a paper or, with several panels, as both."""
    panels, for_print = picture.panels, style.is_for_print(path)
    across = 2 if len(panels) == 4 or (for_print and len(panels) > 3) else min(3, len(panels))
    down, (width, height) = math.ceil(len(panels) / across), np.max(list(map(_size, panels)), 0)
    named = (label for panel in panels for label in _leaders(panel))
    everyone = list(dict.fromkeys(filter(None, named)))
    # Where one panel has them all, a label keeps its colour throughout, and one legend serves.
    shared = any(set(everyone) <= set(_leaders(panel)) for panel in panels)
    labels = {wrapped(one.label, 30) for panel in panels for one in panel.series if one.label}
    key_width, key_height = _inches([*labels, wrapped(picture.legend_title)])
    listed = min(_MOST_INCHES, (key_height + 0.07) * (len(labels) + 1)) * bool(labels)
    place: Any = {"loc": "outside right center"}
    if for_print:
        width = style.COLUMN_INCHES if across == 1 and width < 5 else style.PAGE_INCHES
        columns = max(1, int(width / (0.7 * key_width + 0.5)))
        place = {"loc": "outside lower center", "ncols": columns}
        height = down * (0.75 * height + 0.45 * (not shared)) + shared * 0.8 * listed / columns
    elif shared:
        width = across * width + (key_width + 0.7) * bool(labels)
        height = max(down * height, listed)
    else:
        width, height = across * width, down * (height + 0.6)
    with style.figure(path, width, height) as drawing:
        key: dict[str, Any] = {}
        for number, panel in enumerate(panels, start=1):
            axes = drawing.add_subplot(down, across, number)
            leaders = everyone if shared and any(_leaders(panel)) else _leaders(panel)
            _draw_panel(axes, panel, leaders)
            handles, texts = axes.get_legend_handles_labels()
            own = dict(zip(texts, handles, strict=True))
            key |= own
            if own and not shared:
                below: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.24)}
                fits_two = 2 * _inches(own)[0] < width / across + 0.8 * (not for_print)
                axes.legend(own.values(), own, ncols=1 + fits_two, **below)
        if key and shared:
            drawing.legend(key.values(), key, title=wrapped(picture.legend_title), **place)


def _draw_panel(axes: Axes, panel: Panel, leaders: Sequence[str]) -> None:
    axes.set_title(panel.title)
    if panel.series and panel.series[0].mark == "cells":
        _draw_cells(axes, panel.series)
        axes.set_xlabel(panel.x_label)
        return
    ticks, stack, place = _categories(panel), np.zeros(1), 0
    palette = style.PALETTE if len(leaders) <= len(style.PALETTE) else "viridis"
    colours = seaborn.color_palette(palette, len(leaders))
    spread = 0.8 if any(one.mark == "bars" for one in panel.series) else 0.4
    apart = ticks and any(one.mark in ("bars", "dots", "points") for one in panel.series)
    dashes = cycle(["--", ":"])
    for series in panel.series:
        if series.mark not in FOLLOWERS:
            place = leaders.index(series.label) if series.label in leaders else 0
            dashes = cycle(["--", ":"])
        x = np.array([list(ticks).index(at) for at in series.x] if ticks else series.x, dtype=float)
        x += spread * (place - (len(leaders) - 1) / 2) / len(leaders) if apart else 0
        y = np.array(series.y, dtype=float)
        # matplotlib hides a label that starts with _, so an invisible joiner goes first.
        label = series.label and "\u2060" + wrapped(series.label, 30)
        look: dict[str, Any] = {"color": colours[place], "label": label}
        marker = _MARKERS[place % len(_MARKERS)]
        match series.mark:
            case "line":
                axes.plot(x, y, marker=marker * (len(x) < 25), ms=3.5, **look)
            case "control":
                axes.plot(x, y, ls=next(dashes), lw=1.1, marker="x" * bool(apart), ms=5, **look)
            case "faint":
                axes.plot(x, y, lw=0.7, alpha=0.45, **look)
            case "spans":
                axes.plot(x.reshape(-1, 2).T, y.reshape(-1, 2).T, lw=1, color=colours[place])
            case "area":
                axes.fill_between(x, stack, stack := stack + np.nan_to_num(y), lw=0, **look)
            case "bars":
                bars = axes.bar(x, y, spread / len(leaders), **look)
                if len(x) * len(leaders) <= 4:
                    axes.bar_label(bars, fmt="{:.2f}", fontsize="small", padding=2)
            case _:
                x += 0.05 * (series.mark == "dots")
                axes.scatter(x, y, 10, marker=marker, alpha=0.6, lw=0, **look)
    _frame(axes, panel, list(ticks.values()))


def _frame(axes: Axes, panel: Panel, ticks: Sequence[str]) -> None:
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    if ticks:
        axes.set_xticks(range(len(ticks)), ticks)
        axes.set_xlim(-0.5, len(ticks) - 0.5)
    # The axis starts from 0 and keeps a share's whole range, so a small change looks small.
    values = [y for one in panel.series for y in one.y if y is not None]
    values += [0, *(bound for bound in panel.bounds or () if abs(bound) <= 1)]
    span = (max(values) - min(values)) or 1
    axes.set_ylim(min(values) - 0.015 * span, max(values) + 0.06 * span)
    if panel.diagonal:
        axes.axline((0, 0), slope=1, color=style.GREY, ls="--", lw=1)
    if not any(y is not None for one in panel.series for y in one.y):
        axes.text(0.5, 0.5, "not measured", ha="center", color=style.GREY, transform=axes.transAxes)


def _draw_cells(axes: Axes, rows: Sequence[Series]) -> None:
    values = np.array([row.y for row in rows], dtype=float)
    texts = [[f"{value:.2f}" if abs(value) >= 0.05 else "" for value in row] for row in values]
    ticks = {"xticklabels": rows[0].x, "yticklabels": [row.label for row in rows]}
    look = {"cmap": style.EFFECT_COLOURS, "vmin": -1, "vmax": 1, "cbar": False, "linewidths": 0.6}
    look |= {"annot": texts, "fmt": "", "annot_kws": {"size": "x-small"}}
    seaborn.heatmap(values, ax=axes, **ticks, **look)
    axes.tick_params(length=0, rotation=0)
