"""Redraw the pages' figures, tables and listings from experiments/results/ and the shipped demos.

python -m experiments.redraw
"""

import pkgutil
import re
from importlib import import_module
from pathlib import Path

from experiments import paper
from experiments.catalog import ROOT, SWEEPS
from graphmech.store.files import write_atomically

PAGES = (
    ROOT / "README.md",
    ROOT / "docs" / "first-afternoon.md",
    ROOT / "docs" / "results.md",
    ROOT / "docs" / "search.md",
    ROOT / "experiments" / "README.md",
    ROOT / "experiments" / "paper" / "README.md",
)


def redrawn_pages() -> dict[Path, str]:
    """Returns each page with a script's output between `<!-- its name -->` and `<!-- end -->`."""
    pages = {path: path.read_text("utf-8") for path in PAGES}
    for found in pkgutil.iter_modules(paper.__path__):
        script = import_module(f"{paper.__name__}.{found.name}")
        if missing := [name for name in script.SWEEPS if not SWEEPS[name].is_collected()]:
            print(f"{found.name} is left out: it needs {', '.join(missing)}")
            continue
        table = script.draw()
        for path, page in pages.items():
            if place := re.search(rf"<!-- {found.name} -->\n(.*?)<!-- end -->", page, re.DOTALL):
                pages[path] = f"{page[: place.start(1)]}\n{table}\n\n{page[place.end(1) :]}"
                break
        else:
            print(f"No page has a place for {found.name}:\n{table}")
    return pages


def redraw() -> None:
    for path, page in redrawn_pages().items():
        write_atomically(path, page)


if __name__ == "__main__":
    redraw()
