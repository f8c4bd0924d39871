"""Figures of what patching found, in one run and across a sweep."""

from collections.abc import Sequence
from pathlib import Path

import pandas
import seaborn
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from graphmech.metrics.algorithm import direction
from graphmech.metrics.merging import HEADLINE_RATIO
from graphmech.metrics.tally import Scalars
from graphmech.patching.handoff import GROUPS
from graphmech.report.key_labels import inches
from graphmech.report.style import (
    BLUE,
    EFFECT_COLOURS,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALETTE,
    PURPLE,
    Tables,
    figure,
    layer_names,
    legend_below,
)

_MAX_MAPS = 4
_RANKINGS = {
    "scores": ("By score", BLUE),
    "change": ("By the size of the change", GREEN),
    "trace": ("By the trace", ORANGE),
    "trace_change": ("By the trace and the change", PURPLE),
    "random": ("Random", GREY),
}


def _of_size(table: pandas.DataFrame, size: float | None) -> pandas.DataFrame:
    """The rows of that size of evidence or, if there are none, of the size with the most pairs."""
    pairs = table.groupby("evidence_size")["pairs"].sum()
    return table[table["evidence_size"] == (size if size in pairs.index else pairs.idxmax())]


def draw_handoffs(tables: Tables, size: float | None, path: Path) -> None:
    maps = list(_of_size(tables["mechanism_handoff"], size).groupby(["place", "edited_node"]))
    maps = sorted(maps, key=lambda item: -item[1]["pairs"].iloc[0])[:_MAX_MAPS]
    with figure(path, 1.4 + 2.4 * len(maps), 2.4) as drawing:
        grid = drawing.subplots(1, len(maps), sharey=True, squeeze=False)[0]
        for axes, ((place, end), rows) in zip(
            grid, sorted(maps, key=lambda item: item[0]), strict=True
        ):
            effects = rows.pivot(index="group", columns="layer", values="effect").loc[list(GROUPS)]
            seaborn.heatmap(
                effects,
                ax=axes,
                annot=effects.map(lambda value: f"{value:.2f}" if abs(value) >= 0.05 else ""),
                fmt="",
                annot_kws={"size": 7.5},
                cmap=EFFECT_COLOURS,
                vmin=-1,
                vmax=1,
                cbar=False,
                linewidths=0.6,
                xticklabels=layer_names(effects.shape[1] - 1),
                yticklabels=[group.capitalize() for group in GROUPS],
            )
            edges, pairs = rows[["evidence_size", "pairs"]].iloc[0]
            node = "first" if end == 1 else "second"
            axes.set(xlabel="", ylabel="")
            axes.set_title(f"Edge {place} of {edges}, {node} node edited\n({pairs} pairs)", size=9)
            axes.tick_params(length=0, rotation=0)


def draw_layers(tables: Tables, size: float | None, depth: int, path: Path) -> None:
    counts, layers = tables["mechanism_layers"], range(1, depth + 1)

    def shares(rows: pandas.DataFrame) -> pandas.Series:
        return (
            rows.groupby("layer")["pairs"].sum().reindex(layers, fill_value=0) / rows["pairs"].sum()
        )

    merges, reads = (counts[counts["event"] == event] for event in ("merge", "read"))
    methods = {f"Patching ({merges['pairs'].sum()} pairs)": shares(merges)}
    if "merging_layers" in tables:
        traced = tables["merging_layers"].query(f"rho == {HEADLINE_RATIO}").set_index("layer")
        methods[f"Traces, selected at ρ = {HEADLINE_RATIO}"] = traced["first_share"].fillna(0)
    with figure(path, 11, 3.2) as drawing:
        merged, by_place, by_size = drawing.subplots(1, 3, sharey=True)
        _bars(merged, "Merge layer", methods)
        merged.set(ylabel="Share of edges", ylim=(0, 1.03))
        for axes, title, groups, name in (
            (
                by_place,
                "Read layer, by the edge's place",
                _of_size(reads, size).groupby("edge"),
                "{}",
            ),
            (
                by_size,
                "Read layer, by the evidence's size",
                reads.groupby("evidence_size"),
                "Size {}",
            ),
        ):
            series = {
                f"{name.format(key)} ({rows['pairs'].sum()} pairs)": shares(rows)
                for key, rows in groups
            }
            _bars(axes, title, {label[0].upper() + label[1:]: one for label, one in series.items()})


def _bars(axes: Axes, title: str, series: dict[str, pandas.Series]) -> None:
    table = pandas.DataFrame(series).rename(index="L{}".format)
    table.plot.bar(ax=axes, color=PALETTE, rot=0, width=0.8, title=title, xlabel="")
    legend_below(axes)


def draw_circuit_tests(tables: Tables, path: Path) -> None:
    curves, scores = tables["mechanism_curves"], tables["mechanism_scores"]
    with figure(path, 11, 3.0) as drawing:
        kept, lost, predicted = drawing.subplots(1, 3)
        for axes, column, title in (
            (kept, "kept_alone", "Kept alone"),
            (lost, "removed", "Removed"),
        ):
            for ranking, (label, colour) in _RANKINGS.items():
                if len(rows := curves[curves["ranking"] == ranking]):
                    axes.plot(
                        "sites", column, data=rows, color=colour, marker="o", ms=3.5, label=label
                    )
            sizes = curves["sites"].unique()
            axes.set(title=f"{title} ({curves['pairs'].max()} pairs)", xlabel="Sites", xscale="log")
            axes.set_xticks(sizes, map(str, sizes))
            axes.minorticks_off()
            axes.set_ylim(min(-0.03, axes.get_ylim()[0]), max(1.05, axes.get_ylim()[1]))
        kept.set(ylabel="Share of the effect")
        drawing.legend(
            *kept.get_legend_handles_labels(), fontsize=8, loc="outside lower left", ncols=5
        )
        predicted.scatter("estimate", "effect", data=scores, s=7, color=BLUE, alpha=0.5, lw=0)
        predicted.axline((0, 0), slope=1, color=GREY, ls="--", lw=1)
        predicted.set(
            title="One site at a time", xlabel="Score, as a share of the gap", ylabel="Exact effect"
        )


def _in_short(job: Scalars) -> str:
    if way := direction(job):
        return {"both": "from both ends", "neither": "neither end first"}.get(way, way)
    if job.get("mechanism/pairs") is None:
        return "not measured"
    return "no algorithm found" if job.get("mechanism/kept_alone") is None else ""


def draw_algorithms(jobs: pandas.DataFrame, swept: Sequence[str], path: Path) -> None:
    """One row for each job, since seeds differ in kind and a mean over them describes none."""
    reads = sorted(name for name in jobs if name.startswith("mechanism/read_layer/"))
    marks = {"mechanism/merge_layer": ("Merge, by patching", INK, "s")}
    marks["merging/merge_layer"] = ("Merge, by the traces", GREY, "x")
    for name, colour in zip(reads, PALETTE, strict=False):
        marks[name] = (f"Edge {name.rpartition('/')[2]} is read", colour, "o")
    jobs = jobs.reset_index(drop=True)
    records = jobs.astype(object).where(jobs.notna(), None).to_dict("records")
    names = [", ".join(f"{key}={job[key]}" for key in swept) or job["job"] for job in records]
    with figure(path, 7.5 + max(1.5, inches(names)[0]), 1.3 + 0.34 * len(jobs)) as drawing:
        axes = drawing.subplots()
        for number, (name, (label, colour, marker)) in enumerate(marks.items()):
            shift = 0.55 * (number / max(1, len(marks) - 1) - 0.5)
            layers = pandas.to_numeric(jobs.get(name, pandas.Series(index=jobs.index)))
            axes.scatter(layers, jobs.index + shift, 26, colour, marker=marker, label=label)
        axes.set_yticks(jobs.index, names)
        ways = list(map(_in_short, records))
        side = axes.secondary_yaxis("right")
        side.set_yticks(jobs.index, ways)
        side.tick_params(length=0)
        side.spines[:].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_yticks(jobs.index[1:] - 0.5, minor=True)
        axes.grid(axis="y", which="minor", color="#eceef1")
        axes.tick_params(axis="y", which="both", length=0)
        axes.set(
            xlabel="Median layer",
            xlim=(0.5, None),
            ylim=(len(jobs) - 0.5, -0.5),
            title="Each job's algorithm",
        )
        drawing.legend(loc="outside lower center", ncols=4, fontsize=8)
