"""Attention heads, and how they are written."""

from collections.abc import Collection
from typing import NamedTuple

_MIN_HEADS_IN_A_RANGE = 4


class Head(NamedTuple):
    """An attention head. Its numbers count from 0, and as text from 1: `Head(3, 1)` is head 4.2."""

    layer: int
    head: int

    def __str__(self) -> str:
        return f"{self.layer + 1}.{self.head + 1}"


def heads_of(heads: Collection[Head]) -> str:
    """Returns `heads 3.1, 4.2`, or `heads 2.1 to 9.1` for the same head of many layers in a row."""
    ordered = sorted(heads)
    first = ordered[0]
    if len(ordered) == 1:
        return f"head {first}"
    in_a_row = [Head(first.layer + offset, first.head) for offset in range(len(ordered))]
    if len(ordered) >= _MIN_HEADS_IN_A_RANGE and ordered == in_a_row:
        return f"heads {first} to {ordered[-1]}"
    return f"heads {', '.join(map(str, ordered))}"
