"""Claim 2: traces merge the evidence, in all three tasks."""

import pandas

from experiments.catalog import FIGURES, load
from experiments.presenting import (
    RATIO,
    band,
    control,
    markdown,
    mean,
    seeds_to_tell_from,
    share,
    with_interval,
)
from graphmech.measurements.significance import interval
from graphmech.report.style import BLUE, ORANGE, figure

DRAWN = {"Paths": "density", "Attributed": "attributed_seeds", "Patterns": "substructure_seeds"}
SETTINGS = {
    "Paths, 10 nodes, edge drop 0.6": "density",
    "Paths, `path_tiny`": "path_tiny_seeds",
    "Paths, `path_large`": "path_large_seeds",
    "Attributed": "attributed_seeds",
    "Patterns": "substructure_seeds",
}
SWEEPS = tuple(SETTINGS.values())


def _load(sweep: str, table: str = "metrics") -> pandas.DataFrame:
    rows = load(sweep, table)
    return rows[rows["graph.density"] == 0.4] if sweep == "density" else rows


def draw() -> str:
    with figure(FIGURES / "merging.png", 10, 2.9) as drawing:
        panels = drawing.subplots(1, len(DRAWN), sharey=True)
        for axes, (task, sweep) in zip(panels, DRAWN.items(), strict=True):
            curves = _load(sweep, "merging").query("steps == 'all'")
            band(axes, curves, "rho", "se", BLUE, "S_E")
            control(axes, curves, "rho", "chance", BLUE, "Chance")
            band(axes, curves, "rho", "precision", ORANGE, "Precision")
            axes.set(title=task, xlabel=RATIO)
        panels[0].set(ylabel="Share of edges")
        drawing.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    rows, needed = [], []
    for setting, sweep in SETTINGS.items():
        runs = _load(sweep)
        excess = runs["merging/se"] - runs["merging/chance"]
        if (excess > 0).all() and interval(excess)[0] <= 0:
            needed.append(seeds_to_tell_from(excess, 0))
        rows.append(
            {
                "At ρ = 0.8": setting,
                "S_E": share(runs["merging/se"]),
                "Chance": mean(runs["merging/chance"]),
                "S_E less chance": with_interval(excess),
                "Precision": mean(runs["merging/precision"]),
                "Untrained S_E": mean(runs["merging/untrained/se"]),
                "Ablation loss (random)": f"{mean(runs['causal/selected_ablation/free'])} "
                f"({mean(runs['causal/random_ablation/free'])})",
                "Traces": int(runs["merging/traces"].sum()),
            }
        )
    return (
        f"{markdown(rows)}\n\nWhere every seed is above chance but the interval holds zero, "
        f"it would take at most {max(needed)} seeds to decide, at the mean and spread seen."
    )
