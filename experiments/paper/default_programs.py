"""The programs of twelve default models, grouped by kind."""

from experiments.catalog import load
from experiments.listings import folded, kind_of_search, tests_of
from experiments.presenting import markdown

SWEEPS = ("algorithms",)


def draw() -> str:
    runs = load("algorithms").merge(load("algorithms", "programs"), on="seed")
    runs = runs.assign(kind=runs.apply(kind_of_search, axis=1)).sort_values(["kind", "seed"])
    rows = [
        {
            "Seed": run["seed"],
            "Shortest": f"{run['accuracy/shortest']:.3f}",
            "Reach": run["look_ahead/reach"],
        }
        | tests_of(run)
        for _, run in runs.iterrows()
    ]
    groups = [
        folded(
            f"{kind}: {len(alike)} of {len(runs)} models",
            {f"Seed {run['seed']}:": run["listing"] for _, run in alike.iterrows()},
        )
        for kind, alike in runs.groupby("kind")
    ]
    return "\n\n".join([markdown(rows), *groups])
