"""How far a model with a scratchpad, and one with hinted loops, look ahead."""

from experiments.catalog import load
from experiments.presenting import markdown

WAYS = {"search_scratchpad_depth": "Scratchpad", "search_hinted_depth": "Loops with hints"}
SWEEPS = tuple(WAYS)


def draw() -> str:
    rows = []
    for sweep, name in WAYS.items():
        accuracy = load(sweep, "depth").set_index("look_ahead").accuracy
        minutes = load(sweep)["seconds/backbone"][0] / 60
        row = {"Accuracy at a look-ahead of": f"{name}, {minutes:.0f} minutes"}
        rows.append(row | {str(depth): f"{accuracy[depth]:.2f}" for depth in range(2, 13, 2)})
    return markdown(rows)
