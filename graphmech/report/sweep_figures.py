"""Figures over a sweep's keys, with each seed's value beside the mean."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas
import seaborn
from matplotlib.axes import Axes

from graphmech.patching.circuit import LARGEST_SEARCHED
from graphmech.report.comparisons import Bounds, interval, keys_that_can_affect, one_row_a_model
from graphmech.report.key_labels import inches, without_shared_folders, wrapped
from graphmech.report.patching_figures import draw_algorithms
from graphmech.report.style import PALETTE, UNIT_RANGE, figure
from graphmech.store.comparing import SEED_KEYS
from graphmech.store.files import reading
from graphmech.store.folder import RunFolder

SHARE: Bounds = (0, 1)
_PANELS_ACROSS = 3
_DODGE = 0.4
_MOST_INCHES = 12
"""For one panel's ticks, or the legend. A sweeper may try hundreds of values."""


class Plotted(NamedTuple):
    name: str
    meaning: str
    bounds: Bounds | None = None
    """What is possible. Where that is not known, no interval is drawn."""
    control: str | None = None
    control_name: str = ""


PLOTTED = {
    "accuracy/task": Plotted(
        "Accuracy", "the share of right answers", SHARE, "accuracy/world_solver",
        "a solver that does not see the edges"
    ),
    "look_ahead/reach": Plotted(
        "Reach", "the most edges left at which the model reliably picks a right one", (0, math.inf)
    ),
    "program/overlap": Plotted(
        "Program's overlap", "the probability that the best program and the model have in common",
        SHARE, "program/overlap/solver", "a perfect solver"
    ),
    "program/swap_correlation": Plotted(
        "Swap correlation", "how alike the effects of swapping the program's lines and their heads are",
        (-1, 1), "program/swap_correlation/shuffled", "the wrong heads"
    ),
    "causal/context_reliance": Plotted(
        "Context reliance",
        "which is 1 for a model that needs each listed edge and 0 for one that recalls them",
        (-1, 1)
    ),
    "mechanism/followed": Plotted("Pairs followed",
    "the share of one-edge edits with both answers right",
    SHARE),
    "mechanism/merge_depth": Plotted(
        "Merge depth", "the mean layer at which an edge's source joins the rest of it"
    ),
    "mechanism/kept_alone": Plotted(
        "Kept alone",
        "the share of an edit's effect that 16 sites carry alone",
        None, "mechanism/kept_alone/change", "the most changed sites"
    ),
    "mechanism/removed": Plotted(
        "Removed",
        "the effect of patching only those 16 sites",
        None, "mechanism/removed/change", "the most changed sites"
    ),
    "mechanism/circuit_size": Plotted("Circuit size",
    "the fewest sites that carry 0.9 alone",
    (1, LARGEST_SEARCHED)),
    "causal/selected_ablation/free": Plotted(
        "Loss on ablation",
        "the share of a prediction that is lost with the features that a trace selects",
        SHARE,
        "causal/random_ablation/free", "random features",
    ),
    "merging/se": Plotted(
        "S_E at ρ = 0.8",
        "the share of needed edges that a trace's influential features merge",
        SHARE, "merging/chance", "chance"
    ),
    "memorization/top_degree_recall": Plotted(
        "Top-degree recall",
        "the share of a node's k neighbours among the k that the model expects most",
        SHARE,
        "memorization/chance", "chance",
    ),
    "transcoder/fvu": Plotted("Unexplained variance",
    "what the transcoders miss over all positions",
    (0, math.inf)),
    "transcoder/answer_fvu": Plotted("The same, at answers",
    "what they miss where answers are predicted",
    (0, math.inf)),
    "transcoder/l0": Plotted("L0", "the features that are active on a token", (0, math.inf)),
    "circuit/replacement": Plotted("Replacement, unpruned",
    "the share of a whole trace's influence that features explain",
    SHARE),
}  # fmt: skip


def draw_sweep(
    out: Path,
    jobs: Mapping[str, Path],
    done: pandas.DataFrame,
    swept: list[str],
    shown: Mapping[str, Plotted],
    is_sweep: bool = True,
) -> Iterator[tuple[Path, str]]:
    """Each picture with its caption."""
    folder = out / "figures"
    done = done.assign(**{key: without_shared_folders(done[key]) for key in swept})
    if "mechanism/kept_alone" in shown:
        named = done.assign(job=without_shared_folders(done["job"]))
        draw_algorithms(named, swept if is_sweep else [], folder / "algorithms.png")
        yield (
            folder / "algorithms.png",
            (
                "The layer in which each job's model joins an edge's two nodes (the merge), and in which "
                "each edge that a step rests on reaches the answer (the read)."
            ),
        )
    # Numeric keys go on the x axis and in the colours; the rest make panels. Only seeds are pooled.
    keys = [key for key in swept if key not in SEED_KEYS]
    keys.sort(key=lambda key: pandas.to_numeric(done[key], errors="coerce").isna().any())
    if not keys:
        done, keys = done.assign(setting="all seeds"), ["setting"]
    done = done.assign(**{key: done[key].map(wrapped) for key in keys})
    for metric, plotted in shown.items():
        path = folder / (re.sub(r"\W", "_", metric) + ".png")
        models, across = one_row_a_model(done, swept, metric), keys_that_can_affect(metric, keys)
        if not across:
            models, across = models.assign(setting="all models"), ["setting"]
        with _panels(
            path, models, across[2:], across[1:2], ticks=models[across[0]].unique()
        ) as panels:
            for axes, rows in panels:
                _draw_points(axes, rows, models, across, metric, plotted)
        crosses = f" Crosses are {plotted.control_name}." if plotted.control in done else ""
        yield path, f"{plotted.name}, {plotted.meaning}.{crosses}"

    curves = {
        "merging_curves": ("S_E", "Selection ratio ρ", _merging_curve),
        "training_curves": ("Validation accuracy", "Backbone step", _training_curve),
    }
    for name, (y_label, x_label, read) in curves.items():
        points = pandas.concat(read(jobs[job]).assign(job=job) for job in done["job"])
        points = points.dropna(subset="y").merge(done[["job", *keys]])
        if len(points):
            with _panels(folder / f"{name}.png", points, keys[1:], keys[:1]) as panels:
                for axes, rows in panels:
                    common = {"x": "x", "ax": axes, **_colours(done, keys[0])}
                    seaborn.lineplot(
                        rows,
                        y="y",
                        units="job",
                        estimator=None,
                        lw=0.7,
                        alpha=0.5,
                        legend=False,
                        **common,
                    )
                    seaborn.lineplot(rows, y="y", errorbar=None, marker="o", ms=4, **common)
                    if "chance" in rows:
                        seaborn.lineplot(
                            rows, y="chance", errorbar=None, ls="--", lw=1, legend=False, **common
                        )
                    axes.set(xlabel=x_label, ylabel=y_label, ylim=UNIT_RANGE)
            dashes = " Dashed lines are chance." * ("chance" in points)
            yield (
                folder / f"{name}.png",
                f"{y_label} by {x_label.lower()}. Thin lines are single seeds.{dashes}",
            )


def _draw_points(
    axes: Axes,
    rows: pandas.DataFrame,
    done: pandas.DataFrame,
    keys: Sequence[str],
    metric: str,
    plotted: Plotted,
) -> None:
    order, hues = (
        list(done[keys[0]].unique()),
        list(done[keys[1]].unique()) if len(keys) > 1 else [None],
    )
    for number, (hue, colour) in enumerate(
        zip(hues, seaborn.color_palette(PALETTE, len(hues)), strict=True)
    ):
        jobs = rows if hue is None else rows[rows[keys[1]] == hue]
        places = jobs[keys[0]].map(order.index) + _DODGE * (number - (len(hues) - 1) / 2) / len(
            hues
        )
        values = pandas.to_numeric(jobs[metric])
        axes.scatter(places + 0.05, values, 14, [colour], alpha=0.55, lw=0)
        axes.plot(
            values.groupby(places).mean(), color=colour, marker="_", ms=11, mew=2, lw=1, label=hue
        )
        if plotted.bounds:
            for place, of_seeds in values.groupby(places):
                axes.plot([place, place], interval(of_seeds, plotted.bounds), color=colour, lw=1)
        if plotted.control in jobs:
            axes.plot(
                pandas.to_numeric(jobs[plotted.control]).groupby(places).mean(),
                "x",
                color=colour,
                ms=5,
            )
    axes.set_xticks(range(len(order)), order)
    axes.set(xlabel=keys[0], ylabel=plotted.name, xlim=(-0.5, len(order) - 0.5))
    if hues != [None]:
        axes.legend(title=keys[1])


def _colours(done: pandas.DataFrame, key: str | None) -> dict[str, Any]:
    if key is None:
        return {"color": PALETTE[0]}
    values = list(done[key].unique())
    return {"hue": key, "hue_order": values, "palette": seaborn.color_palette(PALETTE, len(values))}


def _merging_curve(job: Path) -> pandas.DataFrame:
    with reading(job / "tables" / "merging.csv") as path:
        if not path.exists():
            return pandas.DataFrame(columns=["x", "y", "chance"], dtype=float)
        return (
            pandas.read_csv(path)
            .query("steps == 'all'")
            .rename(columns={"rho": "x", "se": "y"})[["x", "y", "chance"]]
        )


def _training_curve(job: Path) -> pandas.DataFrame:
    rows = (
        RunFolder(job).history().frame().query("stage == 'backbone' and metric == 'accuracy/task'")
    )
    return rows.rename(columns={"step": "x", "value": "y"})[["x", "y"]]


@contextmanager
def _panels(
    path: Path,
    rows: pandas.DataFrame,
    keys: Sequence[str],
    coloured: Sequence[str],
    ticks: Collection[str] = (),
) -> Iterator[list[tuple[Axes, pandas.DataFrame]]]:
    """One panel for each combination of `keys`, and one legend for them all, with room for the labels."""
    groups = list(rows.groupby(list(keys), sort=False)) if keys else [((), rows)]
    titles = [
        "\n".join(f"{key} = {value}" for key, value in zip(keys, values, strict=True))
        for values, _ in groups
    ]
    entries = [label for key in coloured for label in (key, *rows[key].unique())]
    tick_width, tick_height = inches(ticks)
    title_width, title_height = inches(titles)
    entry_width, entry_height = inches(entries)
    across = min(_PANELS_ACROSS, len(groups))
    down = math.ceil(len(groups) / across)
    ticks_width = min(_MOST_INCHES, (tick_width + 0.2) * len(ticks))
    legend_height = min(_MOST_INCHES, (entry_height + 0.07) * len(entries))
    width = across * max(3.1, title_width, ticks_width) + 1.3 + entry_width
    height = max(down * (2.5 + tick_height + title_height), legend_height)
    with figure(path, width, height) as drawing:
        grid = list(drawing.subplots(down, across, sharey=True, squeeze=False).flat)
        for axes, title in zip(grid, titles, strict=False):
            axes.set_title(title, size=9)
        for axes in grid[len(groups) :]:
            axes.remove()
        yield [(axes, group) for axes, (_, group) in zip(grid, groups, strict=False)]
        if legend := grid[0].get_legend():
            labels = [text.get_text() for text in legend.get_texts()]
            title = legend.get_title().get_text()
            drawing.legend(legend.legend_handles, labels, title=title, loc="outside right center")
        for axes in grid:
            if own := axes.get_legend():
                own.remove()
