"""The colours, fonts and sizes that all pictures share, and `figure`, which applies them.

Nothing here touches pyplot's global state, so a notebook's own plots keep their style.
"""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import seaborn
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from graphmech.store import write_atomically

logger = logging.getLogger(__name__)

BLUE = "#2166ac"
ORANGE = "#d95f02"
GREEN = "#1b9e77"
RED = "#b2182b"
PURPLE = "#7b5aa6"
GREY = "#7f8791"
FAINT = "#cfd4da"
INK = "#1f2933"
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933"]
"""The colours of a chart's series, after Okabe and Ito, so that colour-blind readers can tell them apart."""
EFFECT_COLOURS = LinearSegmentedColormap.from_list("effect", [RED, "#f4f6f8", BLUE])
"""The colour map of signed effects, from red for negative ones to blue for positive ones."""

# The widths of one column of a two-column paper, and of both together.
COLUMN_INCHES = 3.25
PAGE_INCHES = 6.75
UNIT_RANGE = (-0.02, 1.03)
"""The limits of an axis from 0 to 1, with room for the markers at its ends."""


@cache
def _fonts() -> list[str]:
    """Returns matplotlib's own font, and any installed fallbacks for Chinese, Japanese and Korean."""
    installed = {font.name for font in fontManager.ttflist}
    return ["DejaVu Sans", *sorted(name for name in installed if name.startswith("Noto Sans CJK"))]


def is_for_print(path: Path) -> bool:
    """Returns True for a vector file such as a PDF, which is for a paper, and False for a PNG."""
    return path.suffix != ".png"


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yields a matplotlib figure of that size in inches, and saves it to the path when the block ends."""
    settings: Any = {
        **seaborn.axes_style("ticks"),
        **seaborn.plotting_context("paper", font_scale=0.8 if is_for_print(path) else 1.05),
        "font.family": _fonts(),
        "text.parse_math": False,  # a label may hold dollar signs
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "legend.frameon": False,
        "legend.fontsize": "small",
        "pdf.fonttype": 42,  # which journals ask for; an SVG holds its glyphs as paths
        "lines.linewidth": 1.6,
    }
    # matplotlib warns of each missing glyph. Its warnings are caught and not shown, and one line of
    # advice takes the place of those about glyphs.
    with matplotlib.rc_context(settings), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing from")
        new_figure = Figure((width, height), layout="constrained")
        yield new_figure
        content = io.BytesIO()
        new_figure.savefig(content, format=path.suffix[1:], dpi=150)
    if any("missing from" in str(warning.message) for warning in caught):
        advice = "install Noto Sans CJK, or rename them"
        logger.warning("%s shows boxes for letters that its font lacks; %s", path, advice)
    write_atomically(path, content.getvalue())
