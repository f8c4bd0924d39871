"""Claim 2: traces merge the evidence, in all three tasks."""

from experiments.catalog import FIGURES, load
from experiments.presenting import RATIO, band, control, markdown, mean, with_interval
from graphmech.report.style import BLUE, ORANGE, figure

TASKS = {"Paths": "density", "Attributed": "attributed_seeds", "Patterns": "substructure_seeds"}
SWEEPS = tuple(TASKS.values())


def draw() -> str:
    rows = []
    with figure(FIGURES / "merging.png", 10, 2.9) as drawing:
        panels = drawing.subplots(1, len(TASKS), sharey=True)
        for axes, (task, sweep) in zip(panels, TASKS.items(), strict=True):
            runs, curves = load(sweep), load(sweep, "merging").query("steps == 'all'")
            if sweep == "density":
                runs, curves = (one[one["graph.density"] == 0.4] for one in (runs, curves))
            band(axes, curves, "rho", "se", BLUE, "S_E")
            band(axes, curves, "rho", "precision", ORANGE, "Precision")
            control(axes, curves, "rho", "chance", BLUE, "Chance")
            axes.set(title=task, xlabel=RATIO)
            rows.append(
                {
                    "At ρ = 0.8": task,
                    "S_E": with_interval(runs["merging/se"]),
                    "Chance": mean(runs["merging/chance"]),
                    "S_E less chance": with_interval(runs["merging/se"] - runs["merging/chance"]),
                    "Precision": with_interval(runs["merging/precision"]),
                    "Untrained S_E": mean(runs["merging/untrained/se"]),
                    "Traces": int(runs["merging/traces"].sum()),
                }
            )
        drawing.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return markdown(rows)
