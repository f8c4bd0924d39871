"""Claim 8: on 10 nodes, Global comes before Local, and less dropping learns faster."""

from experiments.dynamics import draw_dynamics

SWEEPS = ("dynamics_drop",)


def draw() -> str:
    return draw_dynamics("dynamics_drop", "data.edge_drop", "Edge drop")
