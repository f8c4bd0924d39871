"""Claim 9: on 50 nodes, Global is slower and Local faster, and valid paths pass 10 hops."""

from experiments.catalog import load
from experiments.dynamics import draw_dynamics, over_training
from experiments.presenting import with_interval

SWEEPS = ("dynamics_density", "dynamics_drop")


def draw() -> str:
    table = draw_dynamics("dynamics_density", "graph.density", "Density")
    large, small = (load(sweep, "curves") for sweep in SWEEPS)

    def change(grade: str) -> str:
        return " and ".join(
            with_interval(over_training(curves, grade) - over_training(small, grade))
            for _, curves in large.groupby("graph.density")
        )

    return (
        f"{table}\n\nAgainst both 10-node settings together, the mean over training changes at the "
        f"two densities by {change('global')} for Global, and by {change('local')} for Local."
    )
