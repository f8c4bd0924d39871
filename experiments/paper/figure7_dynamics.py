"""Claim 9: on 50 nodes, Global is slower and Local faster, and valid paths pass 10 hops."""

from experiments.dynamics import draw_dynamics

SWEEPS = ("dynamics_density",)


def draw() -> str:
    return draw_dynamics("dynamics_density", "graph.density", "Density")
