"""The programs of models of other graphs, tasks and formats."""

from experiments.catalog import load
from experiments.listings import tests_of
from experiments.presenting import markdown

MODELS = {
    "reward_study": "Search, rewarded",
    "path_star_program": "Path-star",
    "trees_program": "Trees, looped",
    "attributed_dropped_program": "Attributed paths",
    "edge_steps_program": "Edge steps",
    "chain_program": "One chain",
    "reachability_program": "Reachability, looped",
    "substructure_dropped_program": "Triangles",
}
WAYS = ("latent", "looped", "hinted", "scratchpad")
SWEEPS = (*MODELS, "ways_to_search")


def draw() -> str:
    searchers = load("ways_to_search").astype(object)
    rows = [
        {"Model": f"Search, {way}, seed {run['seed']}"} | tests_of("ways_to_search", run)
        for way in WAYS
        for _, run in searchers[searchers.way == way].iterrows()
    ]
    rows += [
        {"Model": f"{name}, seed {run['seed']}"} | tests_of(sweep, run)
        for sweep, name in MODELS.items()
        for _, run in load(sweep).astype(object).iterrows()
    ]
    return markdown(rows)
