"""The programs of one model each, for other graphs and tasks."""

from experiments.catalog import load
from experiments.listings import folded, tests_of
from experiments.presenting import markdown

MODELS = {
    "path_star_program": "Path-star",
    "trees_program": "Trees",
    "attributed_dropped_program": "Attributed paths",
    "substructure_dropped_program": "Triangles",
    "reachability_program": "Reachability",
    "path_tiny_program": "Paths, no edge dropped",
}
SWEEPS = tuple(MODELS)


def draw() -> str:
    rows, listings = [], []
    for sweep, name in MODELS.items():
        run = load(sweep).astype(object).iloc[0]
        rows.append(
            {"Model": name, "Accuracy": f"{run['accuracy/task']:.3f}"}
            | tests_of(run)
            | {"Overlap without recall": f"{run['program/overlap/without_recall']:.2f}"}
        )
        title = (
            name if run["program/confirmed"] else f"{name}: the best that was found, not confirmed"
        )
        listings.append(folded(title, {"": load(sweep, "programs")["listing"][0]}))
    return "\n\n".join([markdown(rows), *listings])
