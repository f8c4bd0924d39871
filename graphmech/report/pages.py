"""From sections to a page, with its pictures drawn."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from graphmech.measurements.blocks import Block, Drawn, Picture
from graphmech.measurements.findings import counted, number
from graphmech.report.charts import draw
from graphmech.store.files import write_atomically

_ASSETS = [Path(__file__).parents[1] / package / "assets" for package in ("report", "explorer")]


class Section(NamedTuple):
    name: str
    title: str
    blocks: Sequence[Block]
    is_open: bool = False


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else "" if pandas.isna(value) else number(value)


def _inline(path: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()


def render(template: str, **values: Any) -> str:
    loader = FileSystemLoader(_ASSETS)
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters.update(number=number, counted=counted, cell=_cell, inline=_inline)
    pages.filters["kind"] = lambda block: type(block).__name__
    pages.globals["asset"] = lambda name: Markup(loader.get_source(pages, name)[0])
    return pages.get_template(template).render(values)


def write_page(
    out: Path,
    sections: Iterable[Section],
    pictures: bool = True,
    redraw: bool = True,
    **values: Any,
) -> dict[str, Path]:
    """Writes `report.html`. Returns its pictures' files by name, if it has them drawn."""
    files = {}

    def placed(block: Block) -> Block:
        if isinstance(block, Picture):
            path = out / "figures" / f"{block.name}.png"
            if pictures and (redraw or not path.exists()):
                draw(block, path)
            block = Drawn(block.name, block.caption, path)
        if isinstance(block, Drawn) and pictures:
            files[block.name] = block.path
        return block

    ready = [one._replace(blocks=list(map(placed, one.blocks))) for one in sections if one.blocks]
    values = {"warnings": (), "listings": {}, "questions": ()} | values
    write_atomically(
        out / "report.html", render("report.html", sections=ready, drawn=files, **values)
    )
    return files
