"""Trees, path-star graphs and reachability, beside the published results."""

import pandas
import seaborn

from experiments.catalog import DOCS_FIGURES, load
from experiments.presenting import markdown
from graphmech.measurements.findings import number
from graphmech.report.style import figure

SWEEPS = ("trees_explained", "path_star_recipes", "reachability_explained")
MIN_PAIRS = 10
RECIPES = {
    "tested_queries": "Path-star, trained on the tested queries",
    "all_queries": "Path-star, trained on all queries",
    "tested_reversed": "Path-star, tested queries answered in reverse",
}


def _row(name: str, run: pandas.Series) -> dict[str, str]:
    shortcut = run.filter(regex="^accuracy/(world_solver|node_solver|best_cue)$").max()
    return {
        "Model": name,
        "Accuracy (shortcut)": f"{run['accuracy/task']:.3f} ({shortcut:.2f})",
        "Minutes to train": f"{run['seconds/backbone'] / 60:.0f}",
        "Pairs followed": f"{run['mechanism/followed_pairs']:,} of {run['mechanism/pairs']:,}",
        "Merge layer (the traces')": " ".join(
            form.format(number(run[key], 0).replace("undefined", "none"))
            for form, key in (("{}", "mechanism/merge_layer"), ("({})", "merging/merge_layer"))
        ),
    }


def _mean_read_layers(layers: pandas.DataFrame) -> pandas.DataFrame:
    reads = layers.query("event == 'read'").eval("total = layer * pairs")
    sums = reads.groupby(["evidence_size", "place"])[["total", "pairs"]].sum()
    return sums.query(f"pairs >= {MIN_PAIRS}").eval("layer = total / pairs").reset_index()


def draw() -> str:
    star_layers = load("path_star_recipes", "mechanism_layers").query("recipe == 'all_queries'")
    drawn = {"Trees": load("trees_explained", "mechanism_layers"), "Path-star": star_layers}
    colours = seaborn.color_palette("viridis_r", 7)
    with figure(DOCS_FIGURES / "fresh_graphs.png", 9, 3.1) as drawing:
        panels = drawing.subplots(1, 2, sharey=True)
        for axes, (title, layers) in zip(panels, drawn.items(), strict=True):
            means = _mean_read_layers(layers).query("2 <= evidence_size <= 8")
            for size, rows in means.groupby("evidence_size"):
                from_goal = size + 1 - rows["place"] + 0.04 * (size - 4)  # so that none is hidden
                axes.plot(
                    from_goal, rows["layer"], "o-", color=colours[size - 2], label=f"{size} edges"
                )
            axes.set(title=title, xlabel="The edge's place, counted from the goal")
            axes.set_xticks(range(1, means["evidence_size"].max() + 1))
        panels[0].set(ylabel="Mean layer in which it is read")
        drawing.legend(
            *panels[0].get_legend_handles_labels(),
            title="Still to walk",
            loc="outside right center",
        )
    stars = load("path_star_recipes").set_index("recipe")
    return markdown(
        [
            _row("Trees of 16 nodes", load("trees_explained").astype(object).iloc[0]),
            *(_row(name, stars.astype(object).loc[recipe]) for recipe, name in RECIPES.items()),
            _row("Reachability", load("reachability_explained").astype(object).iloc[0]),
        ]
    )
