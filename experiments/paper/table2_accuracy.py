"""Claim 1: the accuracy of each preset."""

from experiments.catalog import FIGURES, load
from experiments.presenting import each, markdown, mean, with_interval
from graphmech.report.style import BLUE, GREY, ORANGE, figure

PAPER = {"path_tiny": 0.99, "path_large": 0.96, "attributed": 0.94, "substructure": 0.92}
SWEEPS = tuple(f"{preset}_seeds" for preset in PAPER)


def draw() -> str:
    rows = []
    with figure(FIGURES / "accuracy.png", 7, 2.8) as drawing:
        axes = drawing.subplots()
        for place, (preset, claimed) in enumerate(PAPER.items()):
            runs = load(f"{preset}_seeds")
            ours, shortcut = runs["accuracy/task"], runs["accuracy/world_solver"]
            marks = [
                axes.scatter(ours, [place] * len(ours), color=BLUE, s=18, zorder=3),
                axes.scatter(claimed, place, color=ORANGE, marker="|", s=260),
                axes.scatter(shortcut.mean(), place, color=GREY, marker="x"),
            ]
            rows.append(
                {
                    "Preset": f"`{preset}`",
                    "Paper": claimed,
                    "Ours": with_interval(ours, 3),
                    "Each seed": each(ours, 3),
                    "World solver": mean(shortcut),
                    "Node solver": mean(runs["accuracy/node_solver"]),
                    "Context reliance": with_interval(runs["causal/context_reliance"]),
                    "Minutes to train, on one core or less": mean(runs["seconds/backbone"] / 60, 0),
                }
            )
        axes.set_yticks(range(len(PAPER)), list(PAPER))
        axes.set(xlim=(0, 1.02), ylim=(len(PAPER) - 0.5, -0.5), xlabel="Test accuracy")
        drawing.legend(
            marks, ["Ours, each seed", "Paper", "World solver"], loc="outside right center"
        )
    return markdown(rows)
