"""The program of the latent demo, as its `program.py` holds it."""

from experiments.paper.default_demo_program import listing_of

SWEEPS = ()


def draw() -> str:
    return listing_of("latent")
