"""Claim 7: precision is high at both widths, and the wider model recalls in lower layers."""

import pandas

from experiments.catalog import FIGURES, load
from experiments.presenting import band, control, markdown, mean, share, with_interval
from graphmech.measurements.blocks import layer_names
from graphmech.report.style import BLUE, GREY, ORANGE, figure

WIDTHS = {96: "path_tiny_seeds", 192: "width"}
SWEEPS = tuple(WIDTHS.values())
PANELS = {
    "precision": ("Precision", "chance"),
    "recall": ("Recall", "recall_chance"),
    "top_degree_recall": ("Top-degree recall", "chance"),
}


def draw() -> str:
    widths = {width: load(sweep, "memorization") for width, sweep in WIDTHS.items()}
    names = layer_names(widths[96]["layer"].max())
    with figure(FIGURES / "width.png", 10, 2.9) as drawing:
        panels = drawing.subplots(1, len(PANELS), sharey=True)
        for axes, (column, (title, chance)) in zip(panels, PANELS.items(), strict=True):
            for (width, rows), colour in zip(widths.items(), (BLUE, ORANGE), strict=True):
                band(axes, rows, "layer", column, colour, f"Width {width}")
                control(axes, rows, "layer", chance, colour)
            axes.set(title=title, xlabel="Read after")
            axes.set_xticks(range(len(names)), names)
        panels[0].set(ylabel="Share")
        panels[0].plot([], [], color=GREY, ls="--", lw=1.1, label="Chance")
        drawing.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    table: dict[str, pandas.Series] = {}
    for column in ("precision", "top_degree_recall"):
        values = {
            w: r.pivot(index="seed", columns="layer", values=column) for w, r in widths.items()
        }
        table |= {f"{PANELS[column][0]}, {w}": v.apply(share) for w, v in values.items()}
    table["192 less 96"] = (values[192] - values[96]).apply(with_interval)
    table["Chance, for both"] = widths[96].groupby("layer")["chance"].agg(mean)
    for width, rows in widths.items():
        recall, guess = (rows.groupby("layer")[column] for column in ("recall", "recall_chance"))
        table[f"Recall (chance), {width}"] = recall.agg(mean) + " (" + guess.agg(mean) + ")"
    return markdown([{"": row} | dict(zip(names, v, strict=True)) for row, v in table.items()])
