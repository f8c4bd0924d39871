"""Claim 5: patterns merge step by step, and S_E is stable for ρ from 0.7 to 0.9."""

import math

import pandas
import seaborn

from experiments.catalog import FIGURES, load
from experiments.presenting import (
    RATIO,
    band,
    by_layer,
    control,
    each,
    markdown,
    mean,
    seeds_to_tell_from,
    share,
    with_interval,
)
from graphmech.report.style import BLUE, GREY, ORANGE, figure

SWEEPS = ("substructure_seeds", "substructure_layers", "substructure_untrained")
STABLE_RISE = 0.1


def _row(name: str, layers: pandas.DataFrame, column: str) -> dict[str, str]:
    return {"At ρ = 0.8": name} | by_layer(layers.query("rho == 0.8"), column)


def draw() -> str:
    curves = load("substructure_seeds", "merging").query("steps == 'all'")
    kinds = dict(list(load("substructure_layers", "merging_layers").groupby("transcoder.kind")))
    layers, cross_layer = kinds["per_layer"], kinds["cross_layer"]
    untrained = load("substructure_untrained", "merging_layers_untrained")
    untrained = untrained[untrained["transcoder.kind"] == "per_layer"]
    colours = seaborn.color_palette("viridis_r", layers["layer"].max())
    with figure(FIGURES / "patterns.png", 10, 3) as drawing:
        curve, included, whole = drawing.subplots(1, 3)
        band(curve, curves, "rho", "se", BLUE, "S_E")
        control(curve, curves, "rho", "chance", BLUE, "Chance")
        curve.set(title="S_E", xlabel=RATIO, ylabel="Share of evidence edges")
        for (layer, rows), colour in zip(layers.groupby("layer"), colours, strict=True):
            band(included, rows, "rho", "nodes_included", colour, f"L{layer}", most=math.inf)
        included.set(title="Graph nodes included", xlabel=RATIO, ylim=(-0.1, 5.15), ylabel="Nodes")
        band(whole, layers.query("rho == 0.8"), "layer", "all_nodes", BLUE, "Per-layer")
        band(whole, cross_layer.query("rho == 0.8"), "layer", "all_nodes", ORANGE, "Cross-layer")
        control(whole, untrained.query("rho == 0.8"), "layer", "all_nodes", GREY, "Untrained")
        whole.set(title="Whole match in one feature, ρ = 0.8", xlabel="Layer")
        whole.set(ylabel="Share of traces", xticks=layers["layer"].unique())
        for axes in (curve, included, whole):
            axes.legend(loc="upper left")
    table = [
        _row("Evidence edges merged", layers, "share"),
        _row("Graph nodes included", layers, "nodes_included"),
        _row("Whole match in one feature", layers, "all_nodes"),
        _row("The same, cross-layer", cross_layer, "all_nodes"),
        _row("The same, untrained", untrained, "all_nodes"),
    ]
    se, chance = (curves.pivot(index="seed", columns="rho", values=v) for v in ("se", "chance"))
    rise = se[0.9] - se[0.7]
    return (
        f"{markdown(table)}\n\nS_E is {share(se[0.7])} at ρ = 0.7 (chance "
        f"{mean(chance[0.7])}) and {share(se[0.9])} at 0.9 (chance {mean(chance[0.9])}), "
        f"a rise of {with_interval(rise)} (by seed: {each(rise, 2)}). It would take "
        f"{seeds_to_tell_from(rise, STABLE_RISE)} seeds to tell such a rise from {STABLE_RISE}."
    )
