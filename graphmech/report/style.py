"""The look that all pictures share. Nothing here touches pyplot's global state."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import seaborn
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from graphmech.store.files import write_atomically

BLUE, ORANGE, GREEN, RED, PURPLE = "#2166ac", "#d95f02", "#1b9e77", "#b2182b", "#7b5aa6"
GREY, FAINT, INK = "#7f8791", "#cfd4da", "#1f2933"
PALETTE = [BLUE, ORANGE, GREEN, PURPLE, RED, "#a6761d", "#e7298a", "#17a2b8"]
EFFECT_COLOURS = LinearSegmentedColormap.from_list("effect", [RED, "#f4f6f8", BLUE])
UNIT_RANGE = (-0.02, 1.03)


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Draw on the figure inside the block; it is saved at the end."""
    settings: Any = {
        **seaborn.axes_style("ticks"),
        **seaborn.plotting_context("paper", font_scale=1.05),
        "font.family": "DejaVu Sans",
        "text.parse_math": False,  # a label may hold dollar signs
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "legend.frameon": False,
        "lines.linewidth": 1.6,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        drawing = Figure((width, height), layout="constrained")
        yield drawing
        content = io.BytesIO()
        drawing.savefig(content, format="png", dpi=150)
    write_atomically(path, content.getvalue())
