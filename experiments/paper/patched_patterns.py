"""Claim 5 by patching, where the edge list must be read."""

import pandas

from experiments.catalog import load
from experiments.presenting import markdown, with_interval

SWEEPS = ("substructure_dropped_seeds",)
EDGES = ("a→b", "a→c", "b→c")


def _arrival(run: pandas.Series, place: int) -> str:
    layer, agreement, pairs = (
        run[f"mechanism/read_{name}/{place}"] for name in ("layer", "agreement", "pairs")
    )
    return f"{layer:.0f} ({agreement:.0%} of {pairs:.0f} pairs)"


def draw() -> str:
    (sweep,) = SWEEPS
    rows = [
        {
            "Seed": int(run["seed"]),
            "Merge layer (the traces')": f"{run['mechanism/merge_layer']:.0f} "
            f"({run['merging/merge_layer']:.0f})",
        }
        | {f"{edge} arrives in layer": _arrival(run, n) for n, edge in enumerate(EDGES, start=1)}
        for _, run in load(sweep).iterrows()
    ]
    curves = load(sweep, "merging").query("steps == 'all'")
    se, chance = (curves.pivot(index="seed", columns="rho", values=v) for v in ("se", "chance"))
    return (
        f"{markdown(rows)}\n\nFrom ρ = 0.7 to 0.9, S_E rises by {with_interval(se[0.9] - se[0.7])}, "
        f"and its chance level by {with_interval(chance[0.9] - chance[0.7])}."
    )
