"""The programs of models that see the query before the edges, beside those that see it after."""

from experiments.catalog import load
from experiments.listings import folded, tests_of
from experiments.presenting import markdown

SWEEPS = ("query_first",)
_PLACES = {"query_first": "First", "default": "Last"}


def draw() -> str:
    runs = load("query_first").merge(load("query_first", "programs"), on=["format", "seed"])
    rows = [
        {
            "Query": _PLACES[run["format"]],
            "Seed": run["seed"],
            "Shortest": f"{run['accuracy/shortest']:.3f}",
        }
        | tests_of(run)
        for _, run in runs.iterrows()
    ]
    groups = [
        folded(
            f"The confirmed programs, with the query {_PLACES[name].lower()}",
            {f"Seed {run['seed']}:": run["listing"] for _, run in alike.iterrows()},
        )
        for name, alike in runs[runs["program/confirmed"] == 1].groupby("format", sort=False)
    ]
    return "\n\n".join([markdown(rows), *groups])
