"""Claim 8: on 10 nodes, Global comes before Local, and less dropping learns faster."""

from experiments.catalog import load
from experiments.dynamics import draw_dynamics, over_training
from experiments.presenting import with_interval

SWEEPS = ("dynamics_drop",)


def draw() -> str:
    table = draw_dynamics("dynamics_drop", "data.edge_drop", "Edge drop")
    by_drop = load("dynamics_drop", "curves").groupby("data.edge_drop")
    less, more = (over_training(curves, "local") for _, curves in by_drop)
    return f"{table}\n\nDropping less changes Local's mean over training by {with_interval(less - more)}."
