"""How far each way to search looks ahead, and how wide a frontier it holds."""

import pandas
import seaborn

from experiments.catalog import DOCS_FIGURES, load
from experiments.presenting import control, each, markdown
from graphmech.report.style import GREY, UNIT_RANGE, figure

SWEEPS = ("ways_to_search",)
LOOK_AHEADS, WIDTHS = (4, 8, 12), (2, 4)
_LINES = {"y": "accuracy", "hue": "way", "palette": "colorblind", "marker": "o", "ms": 4}


def draw() -> str:
    depths, widths = load(*SWEEPS, "depth"), load(*SWEEPS, "width")
    _draw_picture(depths, widths)
    rows = []
    for way in depths.way.unique():
        row = {"Way": way}
        for look_ahead in LOOK_AHEADS:
            own = depths[(depths.way == way) & (depths.look_ahead == look_ahead)]
            row[f"Look-ahead {look_ahead}"] = each(own.accuracy, 2)
        for width in WIDTHS:
            own = widths[(widths.way == way) & (widths.width == width)]
            row[f"Width {width}"] = each(own.accuracy, 2)
        rows.append(row)
    return markdown(rows)


def _draw_picture(depths: pandas.DataFrame, widths: pandas.DataFrame) -> None:
    with figure(DOCS_FIGURES / "ways_to_search.png", 9, 3.2) as drawing:
        by_depth, by_width = drawing.subplots(1, 2, sharey=True, width_ratios=[2, 1])
        whole_range = ("pi", 100)
        seaborn.lineplot(
            depths, x="look_ahead", errorbar=whole_range, legend=False, ax=by_depth, **_LINES
        )
        control(by_depth, depths, "look_ahead", "chance", GREY)
        furthest_trained = depths[depths.trained == 1].look_ahead.max()
        by_depth.axvline(furthest_trained + 0.5, color=GREY, ls=":", lw=1)
        by_depth.set(xlabel="Look-ahead", ylabel="Accuracy", ylim=UNIT_RANGE, xticks=range(1, 13))
        seaborn.lineplot(widths, x="width", errorbar=whole_range, ax=by_width, **_LINES)
        control(by_width, widths, "width", "chance", GREY, "a guess")
        by_width.set_xticks(range(1, 6), ["1", "2", "3", "4", "5+"])
        by_width.set(xlabel="Width of the frontier")
        by_width.legend(loc="center left", bbox_to_anchor=(1, 0.5))
