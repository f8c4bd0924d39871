"""The program of the default demo, as its `program.py` holds it."""

from graphmech import load_demo

SWEEPS = ()


def listing_of(demo: str) -> str:
    """Returns a demo's verdict and its `what_next`, without the helpers that follow them."""
    function = str(load_demo(demo).program()).split("\n\n\n")[0]
    return f"```text\n{function.rstrip()}\n```"


def draw() -> str:
    return listing_of("default")
