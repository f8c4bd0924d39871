"""Whether models use their thoughts, and what their thoughts and loops hold."""

import pandas

from experiments.catalog import load
from experiments.presenting import markdown

SWEEPS = ("ways_to_search",)
WAYS = ("latent", "pause", "looped", "hinted")
COLUMNS = {
    "Follows another goal's thought": (
        "thoughts/followed",
        "/unedited",
        "thoughts/followed/examples",
    ),
    "Averaged thoughts": ("thoughts/averaged", "/intact", "thoughts/averaged/examples"),
    "Three thoughts": ("thoughts/cut_short", "/near", "thoughts/cut_short/examples"),
    "Frontier read": ("frontier/read", "/by_degree", "frontier/rounds"),
    "Every node followed": ("frontier/all_followed", "/one_node", "frontier/transplants"),
}
"""Each has its figure, the end of its control's name, and its number of cases."""


def _cell(run: pandas.Series, name: str, control: str, cases: str) -> str:
    if pandas.isna(run[name]):
        return ""
    return f"{run[name]:.2f} ({run[name + control]:.2f}), {run[cases]:,.0f}"


def draw() -> str:
    runs, rows = load(*SWEEPS), []
    for way in WAYS:
        for _, run in runs[runs.way == way].iterrows():
            cells = {title: _cell(run, *figure) for title, figure in COLUMNS.items()}
            rows.append({"Model": f"{way}, seed {run['seed']}"} | cells)
    return markdown(rows)
