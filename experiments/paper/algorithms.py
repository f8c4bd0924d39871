"""Which algorithms do default models learn, and do the traces agree with patching?"""

from collections import Counter
from itertools import permutations
from typing import Any

import pandas

from experiments.catalog import DOCS_FIGURES, load
from experiments.presenting import direction, each, markdown, share
from graphmech.report.style import BLUE, FAINT, GREEN, GREY, ORANGE, UNIT_RANGE, figure

SWEEPS = ("algorithms",)
RANKINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "": ("By patching", {"color": BLUE}),
    "/change": ("By the size of the change", {"color": GREEN, "marker": "|", "s": 90}),
    "/trace": ("By the traces", {"ec": ORANGE, "fc": "none"}),
    "/trace_change": ("By the traces and the change", {"color": ORANGE, "marker": "+"}),
    "/random": ("Random", {"color": GREY, "marker": "x"}),
}


def _draw(runs: pandas.DataFrame) -> None:
    rows = range(len(runs))
    with figure(DOCS_FIGURES / "algorithms.png", 10.5, 4.4) as drawing:
        layers, kept = drawing.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        for column, shift, label, look in (
            ("mechanism/merge_layer", 0, "Edges are merged", {"color": BLUE, "marker": "s"}),
            (
                "mechanism/read_layer/1",
                -0.1,
                "Start's edge is read",
                {"color": GREEN, "marker": ">"},
            ),
            (
                "mechanism/read_layer/2",
                0.1,
                "Goal's edge is read",
                {"color": ORANGE, "marker": "<"},
            ),
            ("merging/merge_layer", 0, "The traces' merge", {"ec": GREY, "fc": "none", "s": 150}),
        ):
            layers.scatter(runs[column] + shift, rows, label=label, zorder=3, **({"s": 40} | look))
        names = [f"{run['kind'].capitalize()}, seed {run['seed']}" for _, run in runs.iterrows()]
        layers.set_yticks(rows, names)
        layers.set(
            xlabel="Median layer", xticks=range(1, 6), xlim=(0.6, 5.4), title="Where it happens"
        )
        layers.invert_yaxis()
        for ending, (label, look) in RANKINGS.items():
            kept.scatter(runs[f"mechanism/kept_alone{ending}"], rows, label=label, zorder=3, **look)
        kept.set(xlabel="Share of the effect", xlim=UNIT_RANGE, title="What 16 sites carry alone")
        for axes in (layers, kept):
            axes.grid(axis="y", color=FAINT, lw=0.5)
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2)


def _counts(layers: pandas.Series) -> str:
    found = sorted(Counter(layers.dropna().astype(int)).items())
    return ", ".join(f"layer {layer} in {models}" for layer, models in found)


def draw() -> str:
    runs = load("algorithms")
    runs = runs.assign(kind=[direction(run.dropna().to_dict()) for _, run in runs.iterrows()])
    runs = runs.sort_values(["kind", "mechanism/merge_layer", "seed"])
    _draw(runs)
    patched, traced = runs["mechanism/merge_layer"], runs["merging/merge_layer"]
    crossed = [patched[a] == traced[b] for a, b in permutations(runs.index, 2)]
    ways = Counter(runs["kind"])
    found = {
        "Direction of the search, by patching": ", ".join(
            f"{way} in {n}" for way, n in ways.most_common()
        ),
        "Merge, by patching": _counts(patched),
        "Merge, by the traces": _counts(traced),
        "The two agree": f"{(patched == traced).sum()} of {len(runs)}, where chance is "
        f"{len(runs) * sum(crossed) / len(crossed):.1f}",
        **{
            f"16 sites alone: {label.lower()}": share(runs[f"mechanism/kept_alone{ending}"])
            for ending, (label, _) in RANKINGS.items()
        },
        "Pairs followed, in each model": f"{runs['mechanism/followed_pairs'].min()} to "
        f"{runs['mechanism/followed_pairs'].max()}, of {runs['mechanism/pairs'].median():.0f}",
        "Local (world solver)": f"{share(runs['accuracy/local'], 3)} "
        f"({runs['accuracy/world_solver'].mean():.2f})",
        "Shortest": share(runs["accuracy/shortest"], 3),
        "Lowest Local, lowest Shortest": each(
            runs[["accuracy/local", "accuracy/shortest"]].min(), 3
        ),
    }
    return markdown(
        [{f"{len(runs)} default models": name, "": value} for name, value in found.items()]
    )
