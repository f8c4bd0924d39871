"""Claim 9: on 50 nodes, Global is slower and Local faster, and valid paths pass 10 hops."""

from experiments.catalog import load
from experiments.dynamics import draw_dynamics, over_training
from experiments.presenting import seeds_to_tell_from, with_interval

SWEEPS = ("dynamics_density", "dynamics_drop")


def draw() -> str:
    table = draw_dynamics("dynamics_density", "graph.density", "Density")
    large, small = (load(sweep, "curves") for sweep in SWEEPS)

    changes = {
        grade: [
            over_training(curves, grade) - over_training(small, grade)
            for _, curves in large.groupby("graph.density")
        ]
        for grade in ("global", "local")
    }
    written = {grade: " and ".join(map(with_interval, both)) for grade, both in changes.items()}
    needed = " and ".join(str(seeds_to_tell_from(change, 0)) for change in changes["local"])
    return (
        f"{table}\n\nAgainst both 10-node settings together, the mean over training changes at the "
        f"two densities by {written['global']} for Global, and by {written['local']} for Local. "
        f"Changes in Local of this size would take {needed} seeds to tell from zero."
    )
