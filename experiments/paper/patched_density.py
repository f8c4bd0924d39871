"""Claim 3 by patching: does a denser world merge later?"""

import pandas
import seaborn

from experiments.catalog import FIGURES, load
from experiments.presenting import markdown, mean, seeds_needed, with_interval
from graphmech.measurements.significance import interval
from graphmech.report.style import BLUE, FAINT, INK, figure

SWEEPS = ("density_patched", "density_matched_patched")
PAPERS_RISE = 0.34


def _settings(table: str) -> dict[str, pandas.DataFrame]:
    sparse, dense = (rows for _, rows in load(SWEEPS[0], table).groupby("graph.density"))
    return {
        "Density 0.4": sparse,
        "Density 0.6": dense,
        "0.6, matched prompts": load(SWEEPS[1], table),
    }


def _traced_depth(layers: pandas.DataFrame) -> pandas.Series:
    """The mean of the lowest layer that merges an edge."""
    shares = layers.query("rho == 0.8").pivot(index="seed", columns="layer", values="first_share")
    return shares @ shares.columns.to_series() / shares.sum(axis=1)


def _verdict(rise: pandas.Series) -> str:
    low, high = interval(rise)
    if low > 0:
        return "Holds"
    if high < PAPERS_RISE:
        return "Does not hold"
    return f"Undecided; {seeds_needed(rise, PAPERS_RISE)} seeds would decide"


def draw() -> str:
    runs = {name: rows.set_index("seed") for name, rows in _settings("metrics").items()}
    patched = pandas.DataFrame({name: one["mechanism/merge_depth"] for name, one in runs.items()})
    traced = pandas.DataFrame(
        {name: _traced_depth(one) for name, one in _settings("merging_layers").items()}
    )
    with figure(FIGURES / "merge_depth.png", 9, 3) as drawing:
        panels = drawing.subplots(1, 2, sharey=True)
        for axes, depths, title in zip(
            panels, (patched, traced), ("By patching", "By the traces"), strict=True
        ):
            axes.plot(depths.T, color=FAINT, lw=0.8, marker="o", ms=4, mfc=BLUE, mew=0)
            seaborn.pointplot(
                depths,
                errorbar=interval,
                color=INK,
                linestyle="none",
                marker="_",
                ms=18,
                lw=1.5,
                ax=axes,
            )
            axes.set(
                title=title,
                ylabel="Merge depth, in layers",
                ylim=(0.8, patched.max(axis=None) + 0.2),
            )
    rows = []
    for place, (name, one) in enumerate(runs.items()):
        rise, traced_rise = (depths[name] - depths.iloc[:, 0] for depths in (patched, traced))
        rows.append(
            {
                "Setting": name,
                "Local": mean(one["accuracy/local"], 3),
                "Merge depth": with_interval(patched[name]),
                "Its rise": with_interval(rise) if place else "",
                "The traces' rise": with_interval(traced_rise) if place else "",
                "Pairs": f"{one['mechanism/merge_pairs'].sum():,}",
                "Verdict": _verdict(rise.dropna()) if place else "",
            }
        )
    return markdown(rows)
