"""The blocks that a section of a report is made of: paragraphs, tables, pictures and programs.

They are plain data. A measurement says with them what to show, and `report/` lays that out.
A `Picture` holds one or more `Panel`s, each a pair of axes on which some `Series` are drawn.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas

from graphmech.rules.printing import Entry

Bounds = tuple[float, float]
"""The lowest and the highest value that a number can take."""

Mark = Literal["line", "points", "bars", "area", "cells", "control", "faint", "dots", "spans"]
"""How a series is drawn. Areas are stacked, and a series of `cells` is one row of a heatmap.

The last four annotate the series before them, and take its colour: `control` is its dashed baseline,
`faint` a thin line and `dots` small points for single seeds, and `spans` are error bars, each of
which is given as two points in a row.
"""


@dataclass(frozen=True)
class Series:
    """The points of one line, or one set of bars. `x` holds numbers, or the names of categories."""

    label: str
    x: Any
    y: Any
    mark: Mark = "line"

    def __post_init__(self) -> None:
        # Any iterable is accepted, but only lists of plain values can be stored as JSON.
        object.__setattr__(self, "x", _plain_values(self.x))
        object.__setattr__(self, "y", _plain_values(self.y))
        if len(self.x) != len(self.y):
            raise ValueError(f"the series {self.label!r} has {len(self.x)} x and {len(self.y)} y")


def _plain_values(values: Iterable[Any]) -> list[Any]:
    """Returns a list with Python's scalars for those of numpy or torch, and None for NaN."""
    scalars = [value.item() if hasattr(value, "item") else value for value in values]
    return [None if pandas.isna(scalar) else scalar for scalar in scalars]


@dataclass(frozen=True)
class Panel:
    """One pair of axes in a picture."""

    title: str
    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""
    bounds: Bounds | None = (0, 1)
    """The natural range of `y`, which the axis keeps."""
    diagonal: bool = False
    """Whether the line y = x is drawn."""


@dataclass(frozen=True)
class Picture:
    """A chart that is yet to be drawn."""

    name: str
    """The name of its files under `figures/`, without the suffix."""
    caption: str
    panels: Sequence[Panel]
    legend_title: str = ""


class Drawn(NamedTuple):
    """A picture that has its file already, unless pictures were switched off."""

    name: str
    caption: str
    path: Path


class Grid(NamedTuple):
    """A table on the page. Cells are texts, numbers, links or None."""

    name: str
    """Its id in the page, and the name of its LaTeX file."""
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Listing(NamedTuple):
    """A program, shown as a numbered list of its rules."""

    entries: Sequence[Entry]
    text: str
    """The whole program as Python."""
    before: Sequence[str] = ()
    """Remarks to show above the entries."""
    after: Sequence[str] = ()
    """Remarks to show below them."""


class SideBySide(NamedTuple):
    """Several programs side by side, each under its title."""

    listings: dict[str, Listing]


class Heading(NamedTuple):
    text: str
    anchor: str = ""
    """Its id in the page, if something links to it."""


class Link(NamedTuple):
    """A link to a file, whose path is relative to the report's folder."""

    file: str
    text: str = ""


Block = str | Heading | Picture | Drawn | Grid | Listing | SideBySide | Link
"""A string is a paragraph, in which backticks mark code."""


def layer_names(layers: int) -> list[str]:
    """Returns labels for the embedding and each layer: `["Emb", "L1", "L2"]` for two layers."""
    return ["Emb", *(f"L{layer}" for layer in range(1, layers + 1))]
