"""Claim 6: in the large world a node recalls its neighbours, some at once and some late."""

import pandas
import seaborn
from matplotlib.axes import Axes

from experiments.catalog import FIGURES, load
from experiments.presenting import band, control, markdown, mean, share
from graphmech.measurements.blocks import layer_names
from graphmech.measurements.significance import interval
from graphmech.report.style import BLUE, GREY, figure

SWEEPS = ("path_large_seeds",)


def _bars(axes: Axes, by_seed: pandas.DataFrame, names: list[str]) -> None:
    style = {"color": "black", "lw": 1}
    shares = by_seed.set_axis(names, axis=1)
    seaborn.barplot(
        shares,
        errorbar=lambda values: interval(values, (0, 1)),
        err_kws=style,
        color=BLUE,
        saturation=1,
        ax=axes,
    )


def draw() -> str:
    trained, untrained = load(*SWEEPS, "memorization"), load(*SWEEPS, "memorization_untrained")
    neighbours = load(*SWEEPS, "neighbours")
    names = layer_names(trained["layer"].max())
    first = pandas.crosstab(
        neighbours["seed"], neighbours["first_layer"].fillna(len(names)), normalize="index"
    ).reindex(columns=range(len(names) + 1), fill_value=0)
    sizes = neighbours.filter(regex=r"^layer_").abs()
    written = sizes.div(sizes.sum(axis=1), axis=0).groupby(neighbours["seed"]).mean()
    with figure(FIGURES / "neighbours.png", 10, 2.9) as drawing:
        recall, ranked, direct = drawing.subplots(1, 3, sharey=True)
        band(recall, trained, "layer", "top_degree_recall", BLUE, "Trained")
        control(recall, untrained, "layer", "top_degree_recall", GREY, "Untrained")
        recall.set(title="Top-degree recall", xlabel="Read after", ylabel="Share")
        recall.set_xticks(range(len(names)), names)
        recall.legend()
        _bars(ranked, first, [*names, "Never"])
        ranked.patches[-1].set_facecolor(GREY)
        ranked.set(title="Neighbours, by where they first rank", xlabel="Read after")
        _bars(direct, written, names)
        direct.set(title="Direct input to a neighbour's logit", xlabel="From")
    by_layer = {
        "Top-degree recall": trained.groupby("layer")["top_degree_recall"].agg(share),
        "Chance": trained.groupby("layer")["chance"].agg(mean, 3),
        "AUROC (chance 0.5)": trained.groupby("layer")["auroc"].agg(share),
        "Neighbours first ranked here": first.iloc[:, :-1].apply(share),
    }
    return markdown([{"": row} | dict(zip(names, v, strict=True)) for row, v in by_layer.items()])
