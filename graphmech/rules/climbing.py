"""Hill climbing, which is how the fit searches for both rules and answers."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def hill_climb(start: T, neighbours: Callable[[T], Iterable[T]], score: Callable[[T], float]) -> T:
    """Moves to the best neighbour for as long as that scores higher, and returns where it stops."""
    current = start
    while True:
        best = max([current, *neighbours(current)], key=score)  # the first wins a tie
        if best is current:
            return current
        current = best
