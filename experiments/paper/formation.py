"""When does the mechanism form, against the rise in accuracy?"""

import pandas

from experiments.catalog import DOCS_FIGURES, load
from experiments.presenting import band, control, each, markdown, with_interval
from graphmech.measurements.accuracy import LEARNED
from graphmech.report.style import BLUE, GREEN, ORANGE, figure

MOST = 0.5
SWEEPS = ("formation",)


def draw() -> str:
    rows = load("formation", "timeline")

    def first(holds: pandas.Series) -> pandas.Series:
        return rows["step"].where(holds).groupby(rows["seed"]).min()

    has_formed = (rows["mechanism/followed"] >= MOST) & (rows["mechanism/merged"] >= MOST)
    formed, learned = first(has_formed), first(rows["accuracy/local"] >= LEARNED)
    layers = rows[has_formed].groupby("seed")["mechanism/merge_layer"]
    with figure(DOCS_FIGURES / "formation.png", 9.5, 3.1) as drawing:
        curves, steps = drawing.subplots(1, 2, width_ratios=(3, 2))
        band(curves, rows, "step", "accuracy/local", BLUE, "Local")
        control(curves, rows, "step", "accuracy/world_solver", BLUE, "World solver")
        band(curves, rows, "step", "mechanism/followed", ORANGE, "Pairs followed")
        band(curves, rows, "step", "causal/context_reliance", GREEN, "Context reliance")
        curves.set(xlabel="Training step", title="Mean over seeds")
        curves.legend(loc="center right")
        steps.hlines(formed.index, formed, learned, color=BLUE, lw=0.8)
        steps.scatter(learned, learned.index, color=BLUE, s=45, label=f"Local {LEARNED}")
        steps.scatter(formed, formed.index, color=ORANGE, s=18, label="Formed", zorder=3)
        steps.set(
            xlabel="Training step", ylabel="Seed", title="First snapshot", yticks=formed.index
        )
        steps.set(xlim=(0, rows["step"].max()))
        steps.invert_yaxis()
        steps.legend(loc="center left")
    found = {
        "The mechanism has formed, at step": each(formed, missing="never"),
        f"Local reaches {LEARNED}, at step": each(learned, missing="never"),
        "Steps from the one to the other": with_interval(learned - formed, 0),
        "It merges in the same layer then as at the end": f"{(layers.first() == layers.last()).sum()} "
        f"of {len(formed)} models",
    }
    return markdown([{"Seed by seed": name, "": value} for name, value in found.items()])
