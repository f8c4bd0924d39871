"""The programs of models of other graphs, tasks and formats."""

from experiments.catalog import load
from experiments.listings import tests_of
from experiments.presenting import markdown

MODELS = {
    "looped_program": "Search, looped",
    "scratchpad_program": "Search, scratchpad",
    "path_star_program": "Path-star",
    "trees_program": "Trees, looped",
    "attributed_dropped_program": "Attributed paths",
    "edge_steps_program": "Edge steps",
    "chain_program": "One chain",
    "reachability_program": "Reachability, looped",
    "substructure_dropped_program": "Triangles",
}
SWEEPS = tuple(MODELS)


def draw() -> str:
    rows = [
        {"Model": f"{name}, seed {run['seed']}"} | tests_of(sweep, run)
        for sweep, name in MODELS.items()
        for _, run in load(sweep).astype(object).iterrows()
    ]
    return markdown(rows)
