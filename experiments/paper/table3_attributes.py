"""Claim 4: attributes merge around layer 3."""

from experiments.catalog import FIGURES, load
from experiments.presenting import RATIO, band, control, markdown, mean, with_interval
from graphmech.report.style import BLUE, ORANGE, PALETTE, figure

SWEEPS = ("attributed_seeds",)
PARTS = {"start": "Start", "end": "End", "edge": "Edge", "share": "Both endpoints"}


def draw() -> str:
    curves = load(*SWEEPS, "merging").query("steps == 'all'")
    layers = load(*SWEEPS, "merging_layers").query("rho == 0.9")
    with figure(FIGURES / "attributes.png", 8, 3) as drawing:
        curve, by_layer = drawing.subplots(1, 2, sharey=True)
        band(curve, curves, "rho", "se", BLUE, "S_E")
        control(curve, curves, "rho", "chance", BLUE, "Chance")
        curve.scatter(0.9, 0.94, color=ORANGE, marker="s", s=18, label="Paper")
        curve.set(title="S_E", xlabel=RATIO, ylabel="Share of evidence edges")
        for (column, name), colour in zip(PARTS.items(), PALETTE, strict=False):
            band(by_layer, layers, "layer", column, colour, name)
        by_layer.set(title="Merged at ρ = 0.9", xlabel="Layer", xticks=layers["layer"].unique())
        curve.legend()
        by_layer.legend()
    table = [
        {"At ρ = 0.9": name}
        | {f"L{layer}": with_interval(rows[column]) for layer, rows in layers.groupby("layer")}
        for column, name in PARTS.items()
    ]
    last = curves.query("rho == 0.9")
    return (
        f"{markdown(table)}\n\nS_E at ρ = 0.9 is {with_interval(last['se'])}, with chance "
        f"{mean(last['chance'])} and precision {mean(last['precision'])}."
    )
