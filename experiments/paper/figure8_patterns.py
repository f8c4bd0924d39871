"""Claim 5: patterns merge step by step, and S_E is stable for ρ from 0.7 to 0.9."""

import seaborn

from experiments.catalog import FIGURES, load
from experiments.presenting import RATIO, band, control, markdown, mean, with_interval
from graphmech.report.style import BLUE, figure

SWEEPS = ("substructure_seeds",)
COLUMNS = {
    "share": "Evidence edges merged",
    "nodes_included": "Graph nodes included",
    "all_nodes": "One feature has the whole match",
}


def draw() -> str:
    curves = load(*SWEEPS, "merging").query("steps == 'all'")
    layers = load(*SWEEPS, "merging_layers")
    colours = seaborn.color_palette("viridis_r", layers["layer"].max())
    with figure(FIGURES / "patterns.png", 10, 3) as drawing:
        curve, included, whole = drawing.subplots(1, 3)
        band(curve, curves, "rho", "se", BLUE, "S_E")
        control(curve, curves, "rho", "chance", BLUE, "Chance")
        curve.set(title="S_E", xlabel=RATIO, ylabel="Share of evidence edges")
        for axes, column in ((included, "nodes_included"), (whole, "all_nodes")):
            for (layer, rows), colour in zip(layers.groupby("layer"), colours, strict=True):
                band(axes, rows, "rho", column, colour, f"L{layer}")
            axes.set(title=COLUMNS[column], xlabel=RATIO)
        included.set(ylim=(0, 5), ylabel="Nodes")
        whole.set(ylabel="Share of traces")
        curve.legend()
        whole.legend()
    by_layer = layers.query("rho == 0.8").groupby("layer")
    table = [
        {"At ρ = 0.8": name} | {f"L{n}": with_interval(rows[column]) for n, rows in by_layer}
        for column, name in COLUMNS.items()
    ]
    se, chance = (curves.pivot(index="seed", columns="rho", values=v) for v in ("se", "chance"))
    return (
        f"{markdown(table)}\n\nS_E is {with_interval(se[0.7])} at ρ = 0.7 (chance "
        f"{mean(chance[0.7])}) and {with_interval(se[0.9])} at 0.9 (chance {mean(chance[0.9])}), "
        f"a rise of {with_interval(se[0.9] - se[0.7])}."
    )
