"""From sections to a page, with its pictures drawn."""

import base64
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import compress, count
from pathlib import Path
from typing import Any, NamedTuple

import pandas
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from graphmech.measurements.blocks import Abreast, Block, Drawn, Grid, Link, Listing, Picture
from graphmech.measurements.findings import counted, number
from graphmech.report import latex
from graphmech.report.charts import FOLLOWERS, draw
from graphmech.store import write_atomically, write_table

_ASSETS = [Path(__file__).parents[1] / package / "assets" for package in ("report", "explorer")]


class Section(NamedTuple):
    name: str
    title: str
    blocks: Sequence[Block]
    is_open: bool = False


class Drawing(NamedTuple):
    """Which of a page's pictures are drawn. `printed` adds its parts for a paper, as pdf or svg."""

    pictures: bool = True
    redraw: bool = True
    printed: str | None = None


def _cell(value: Any) -> str:
    value = value.text if isinstance(value, Link) else value
    return value if isinstance(value, str) else "" if pandas.isna(value) else number(value)


def _without_empty_columns(grid: Grid) -> Grid:
    kept = [not n or any(_cell(row[n]) for row in grid.rows) for n in range(len(grid.header))]
    rows = [list(compress(row, kept)) for row in grid.rows]
    return Grid(grid.name, list(compress(grid.header, kept)), rows)


def _numbers(picture: Picture) -> Iterator[dict[str, Any]]:
    for panel in picture.panels:
        leader = ""
        for series in panel.series:
            leader = leader if series.mark in FOLLOWERS else series.label
            named = {"panel": panel.title, "series": series.label or leader, "mark": series.mark}
            yield from (named | {"x": x, "y": y} for x, y in zip(series.x, series.y, strict=True))


def _inline(path: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()


@cache
def _templates() -> Environment:
    loader = FileSystemLoader(_ASSETS)
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters.update(number=number, counted=counted, cell=_cell, inline=_inline)
    pages.filters["kind"] = lambda block: type(block).__name__
    pages.globals["asset"] = lambda name: Markup(loader.get_source(pages, name)[0])
    return pages


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


def write_page(out: Path, sections: list[Section], how: Drawing, **values: Any) -> dict[str, Path]:
    """Writes `report.html`, and returns the drawn pictures by name."""
    pictures, redraw, printed = how
    files, programs = {}, (f"program{f'_{n}' * (n > 1)}" for n in count(1))

    def for_print(block: Block) -> None:
        if isinstance(block, Picture):
            draw(block, out / "figures" / f"{block.name}.{printed}")
        elif isinstance(block, Grid):
            rows = [list(map(_cell, row)) for row in block.rows]
            write_atomically(out / "tables" / f"{block.name}.tex", latex.table(block.header, rows))
        elif isinstance(block, Listing):
            write_atomically(out / "tables" / f"{next(programs)}.tex", latex.program(block))
        elif isinstance(block, Abreast):
            for listing in block.listings.values():
                for_print(listing)

    def placed(block: Block) -> Block:
        block = _without_empty_columns(block) if isinstance(block, Grid) else block
        if printed:
            for_print(block)
        if isinstance(block, Picture):
            path = out / "figures" / f"{block.name}.png"
            if pictures and (redraw or not path.exists()):
                draw(block, path)
            if pictures:
                write_table(path.with_suffix(".csv"), list(_numbers(block)))
            block = Drawn(block.name, block.caption, path)
        if isinstance(block, Drawn) and pictures:
            files[block.name] = block.path
        return block

    values = dict.fromkeys(("warnings", "listings", "questions", "example"), ()) | values
    for listing in values["listings"]:
        placed(listing)
    ready = [s._replace(blocks=list(map(placed, s.blocks))) for s in sections if s.blocks]
    page = render("report.html", sections=ready, drawn=files, **values)
    write_atomically(out / "report.html", page)
    return files
