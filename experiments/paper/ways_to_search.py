"""How far each way to search looks ahead."""

import seaborn

from experiments.catalog import FIGURES, load
from experiments.presenting import control, each, markdown
from graphmech.report.style import GREY, UNIT_RANGE, figure

SWEEPS = ("ways_to_search",)
DEPTHS = (4, 6, 8, 12)


def draw() -> str:
    depths = load(*SWEEPS, "depth")
    with figure(FIGURES / "ways_to_search.png", 7.5, 3.2) as drawing:
        axes = drawing.subplots()
        lines = {"x": "look_ahead", "y": "accuracy", "hue": "way", "palette": "colorblind"}
        seaborn.lineplot(depths, errorbar=("pi", 100), marker="o", ms=4, ax=axes, **lines)
        control(axes, depths, "look_ahead", "chance", GREY, "a guess")
        axes.axvline(depths[depths.trained == 1].look_ahead.max() + 0.5, color=GREY, ls=":", lw=1)
        axes.set(xlabel="Look-ahead", ylabel="Accuracy", ylim=UNIT_RANGE, xticks=range(1, 13))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    rows = []
    for way, runs in load(*SWEEPS).groupby("way", sort=False):
        own = depths[depths.way == way].groupby("look_ahead").accuracy
        row = {"Way": way, "Minutes": f"{runs['seconds/backbone'].median() / 60:.0f}"}
        row |= {str(depth): each(own.get_group(depth), 2) for depth in DEPTHS}
        rows.append(row)
    return markdown(rows)
