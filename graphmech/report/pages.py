"""Writes a report.html, and the files that go with it.

A `Page` holds all that a report says. `write_page` draws its pictures into `figures/`, writes its parts
for a paper if those are asked for, and fills in the Jinja template `assets/report.html`. The explorer
fills in its own template through the same `render`.
"""

import base64
from collections.abc import Sequence
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import pandas
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from graphmech.measurements.blocks import Block, Drawn, Grid, Link, Listing, Picture, SideBySide
from graphmech.measurements.findings import number
from graphmech.measurements.tally import Table
from graphmech.report import latex
from graphmech.report.charts import ANNOTATION_MARKS, draw
from graphmech.report.verdicts import Question
from graphmech.store import write_atomically, write_table
from graphmech.words import counted

_PACKAGE_FOLDER = Path(__file__).parents[1]
_ASSET_FOLDERS = [_PACKAGE_FOLDER / "report" / "assets", _PACKAGE_FOLDER / "explorer" / "assets"]


class Section(NamedTuple):
    """A part of a page that can be folded away. One that has no blocks is left out."""

    name: str
    """Its id in the page, which links lead to."""
    title: str
    blocks: Sequence[Block]
    is_open: bool = False


class Page(NamedTuple):
    """All that one report says."""

    name: str
    """The title of the browser's tab."""
    heading: str
    about: Sequence[Block]
    """The paragraphs below the heading."""
    sections: Sequence[Section]
    warnings: Sequence[str] = ()
    questions: Sequence[Question] = ()
    """The boxes of verdicts above the sections."""
    glossary: str | None = None
    """A paragraph on the page's terms, to replace the one in the template."""

    # Only a run's report has the rest.
    example: Any = None
    """The `run_report.OpeningExample` that follows the verdicts."""
    program: Listing | None = None
    """The model's program, which stands beside that example."""
    explorer_link: str | None = None
    config_yaml: str | None = None


class PictureOptions(NamedTuple):
    """The options for a page's pictures."""

    pictures: bool = True
    """Whether the page has pictures. Without them it is written faster, and shows their captions."""
    redraw: bool = True
    """Whether to draw a picture whose file exists. Switch it off only if the results are unchanged."""
    printed: str | None = None
    """"pdf" or "svg", to also write each picture in that format, and each table and program as LaTeX."""


def write_page(out: Path, page: Page, options: PictureOptions) -> dict[str, Path]:
    """Writes `report.html` and its files to the folder, and returns the pictures' paths by name."""
    writer = _BlockWriter(out, options)
    if page.program:
        writer.prepare(page.program)
    sections = []
    for section in page.sections:
        if section.blocks:
            blocks = [writer.prepare(block) for block in section.blocks]
            sections.append(section._replace(blocks=blocks))
    html = render("report.html", page=page._replace(sections=sections), drawn=writer.picture_paths)
    write_atomically(out / "report.html", html)
    return writer.picture_paths


class _BlockWriter:
    """Writes the files that belong to the blocks of one page."""

    def __init__(self, out: Path, options: PictureOptions) -> None:
        self.out = out
        self.options = options
        self.picture_paths: dict[str, Path] = {}
        self.program_count = 0

    def prepare(self, block: Block) -> Block:
        """Writes a block's files, and returns the block as the template takes it.

        A `Picture` comes back as a `Drawn`, and a table without its empty columns.
        """
        if isinstance(block, Grid):
            block = _without_empty_columns(block)
        if self.options.printed:
            self._write_for_a_paper(block)
        if isinstance(block, Picture):
            block = self._write_picture(block)
        if isinstance(block, Drawn) and self.options.pictures:
            self.picture_paths[block.name] = block.path
        return block

    def _write_picture(self, picture: Picture) -> Drawn:
        """Writes a picture as a PNG and its points as a CSV file, unless pictures are switched off."""
        path = self.out / "figures" / f"{picture.name}.png"
        if self.options.pictures:
            if self.options.redraw or not path.exists():
                draw(picture, path)
            write_table(path.with_suffix(".csv"), _points_of(picture))
        return Drawn(picture.name, picture.caption, path)

    def _write_for_a_paper(self, block: Block) -> None:
        if isinstance(block, Picture):
            draw(block, self.out / "figures" / f"{block.name}.{self.options.printed}")
        elif isinstance(block, Grid):
            rows = [[_cell_text(value) for value in row] for row in block.rows]
            self._write_latex(block.name, latex.table(block.header, rows))
        elif isinstance(block, Listing):
            self.program_count += 1
            name = "program" if self.program_count == 1 else f"program_{self.program_count}"
            self._write_latex(name, latex.program(block))
        elif isinstance(block, SideBySide):
            for listing in block.listings.values():
                self._write_for_a_paper(listing)

    def _write_latex(self, name: str, text: str) -> None:
        write_atomically(self.out / "tables" / f"{name}.tex", text)


def _cell_text(value: Any) -> str:
    """Returns the text of a table's cell, which is empty for None or NaN."""
    if isinstance(value, Link):
        return value.text
    if isinstance(value, str):
        return value
    return "" if pandas.isna(value) else number(value)


def _without_empty_columns(grid: Grid) -> Grid:
    """Returns the table without the columns in which all cells are empty. The first always stays."""
    is_kept = [
        column == 0 or any(_cell_text(row[column]) for row in grid.rows)
        for column in range(len(grid.header))
    ]
    rows = [list(compress(row, is_kept)) for row in grid.rows]
    return Grid(grid.name, list(compress(grid.header, is_kept)), rows)


def _points_of(picture: Picture) -> Table:
    """Returns a row for each point. An annotation with no label takes that of the series it annotates."""
    rows = []
    for panel in picture.panels:
        main_label = ""
        for series in panel.series:
            if series.mark not in ANNOTATION_MARKS:
                main_label = series.label
            label = series.label or main_label
            for x, y in zip(series.x, series.y, strict=True):
                rows.append(
                    {"panel": panel.title, "series": label, "mark": series.mark, "x": x, "y": y}
                )
    return rows


def render(template: str, **values: Any) -> str:
    """Fills in a template from the assets of `report` or `explorer`. All values are escaped for HTML."""
    return _jinja_environment().get_template(template).render(values)


@cache
def _jinja_environment() -> Environment:
    loader = FileSystemLoader(_ASSET_FOLDERS)
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )

    def asset(name: str) -> Markup:
        """Returns a style sheet or a script to paste into the page, so that the page is one file."""
        source, _, _ = loader.get_source(environment, name)
        return Markup(source)

    environment.globals["asset"] = asset
    environment.filters.update(
        number=number,
        counted=counted,
        cell_text=_cell_text,
        data_uri=_data_uri,
        type_name=lambda value: type(value).__name__,
    )
    return environment


def _data_uri(png: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(png.read_bytes()).decode()
