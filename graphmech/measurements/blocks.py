"""What a section of a report is made from. These say what to show, and `report/` lays it out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas

from graphmech.rules.printing import Entry

Bounds = tuple[float, float]
Mark = Literal["line", "points", "bars", "area", "cells", "control", "faint", "dots", "spans"]
"""The last four take the colour of the series before them. `spans` joins its points two by two."""


@dataclass(frozen=True)
class Series:
    """`x` holds numbers, or texts that name categories. A series of `cells` is one row of a map."""

    label: str
    x: Any
    y: Any
    mark: Mark = "line"

    def __post_init__(self) -> None:
        for name in ("x", "y"):  # lists of plain values can be stored
            values = [one.item() if hasattr(one, "item") else one for one in getattr(self, name)]
            object.__setattr__(self, name, [None if pandas.isna(one) else one for one in values])
        if len(self.x) != len(self.y):
            raise ValueError(f"the series {self.label!r} has {len(self.x)} x and {len(self.y)} y")


@dataclass(frozen=True)
class Panel:
    title: str
    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""
    bounds: Bounds | None = (0, 1)
    """The natural range of `y`, which the axis keeps."""
    diagonal: bool = False


@dataclass(frozen=True)
class Picture:
    name: str
    """Of its files."""
    caption: str
    panels: Sequence[Panel]
    legend_title: str = ""


class Drawn(NamedTuple):
    """A picture that has its file already, unless pictures were switched off."""

    name: str
    caption: str
    path: Path


class Grid(NamedTuple):
    """A table on the page. Cells are texts, numbers or None."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Listing(NamedTuple):
    entries: Sequence[Entry]
    text: str
    before: Sequence[str] = ()
    after: Sequence[str] = ()
    """Notes around the entries."""


class Abreast(NamedTuple):
    listings: dict[str, Listing]
    """By title."""


class Heading(NamedTuple):
    text: str
    anchor: str = ""


class Link(NamedTuple):
    """To a file in the report's folder."""

    file: str
    text: str = ""


Block = str | Heading | Picture | Drawn | Grid | Listing | Abreast | Link
"""A string is a paragraph, in which backticks mark code."""


def layer_names(layers: int) -> list[str]:
    return ["Emb", *(f"L{layer}" for layer in range(1, layers + 1))]
