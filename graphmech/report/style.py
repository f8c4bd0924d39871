"""The look that all pictures share. Nothing here touches pyplot's global state."""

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

BLUE, ORANGE, GREEN, RED, PURPLE = "#2166ac", "#d95f02", "#1b9e77", "#b2182b", "#7b5aa6"
GREY, FAINT, INK = "#7f8791", "#cfd4da", "#1f2933"
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933"]
"""After Okabe and Ito, so that colour-blind readers can tell them apart."""
COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75
EFFECT_COLOURS = LinearSegmentedColormap.from_list("effect", [RED, "#f4f6f8", BLUE])
UNIT_RANGE = (-0.02, 1.03)


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    return ["DejaVu Sans", *sorted(name for name in installed if name.startswith("Noto Sans CJK"))]


def is_for_print(path: Path) -> bool:
    return path.suffix != ".png"


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Draw on the figure inside the block; it is saved at the end."""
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
    with matplotlib.rc_context(settings), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing from")
        drawing = Figure((width, height), layout="constrained")
        yield drawing
        content = io.BytesIO()
        drawing.savefig(content, format=path.suffix[1:], dpi=150)
    if any("missing from" in str(one.message) for one in caught):
        advice = "install Noto Sans CJK, or rename them"
        logger.warning("%s shows boxes for letters that its font lacks; %s", path, advice)
    write_atomically(path, content.getvalue())
