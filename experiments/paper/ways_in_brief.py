"""The README's table of the ways to search, with a row for each way that has been measured."""

import pandas

from experiments.catalog import load
from experiments.presenting import markdown

SWEEPS = ("ways_to_search",)
WAYS = {
    "plain": ("search", "Five ordinary layers"),
    "future": ("search_future", "Also predicts later tokens"),
    "looped": ("search_looped", "Repeats its layers in a loop"),
    "hinted": ("search_hinted", "Loops, and is trained with hints"),
    "scratchpad": ("search_scratchpad", "Is taught to write out a backward search"),
    "latent": ("search_latent", "Takes latent thoughts, and is trained with hints"),
    "pause": ("search_pause", "Takes blank tokens in place of thoughts, with the same hints"),
}
"""Each way has its preset, and what its model does."""
LOOK_AHEADS = (4, 8, 12)


def _range_of(shares: pandas.Series) -> str:
    lowest, highest = f"{shares.min():.2f}", f"{shares.max():.2f}"
    return lowest if lowest == highest else f"{lowest} to {highest}"


def draw() -> str:
    all_runs, depths = load(*SWEEPS), load(*SWEEPS, "depth")
    by_column = {f"{edges} edges": depths[depths.look_ahead == edges] for edges in LOOK_AHEADS}
    rows = []
    for way in sorted(all_runs.way.unique(), key=list(WAYS).index):
        runs = all_runs[all_runs.way == way]
        preset, description = WAYS[way]
        row = {"`experiment=`": f"`{preset}`", "The model": description}
        for column, graded in by_column.items():
            row[column] = _range_of(graded[graded.way == way].accuracy)
        row["Programs confirmed"] = f"{runs['program/confirmed'].sum():.0f} of {len(runs)}"
        rows.append(row)
    guess = dict.fromkeys(rows[0], "") | {"The model": "A guess at the first step"}
    guess |= {column: f"{graded.chance.mean():.2f}" for column, graded in by_column.items()}
    return markdown([*rows, guess])
