"""Attention heads, and how they are written."""

from collections.abc import Collection
from typing import NamedTuple


class Head(NamedTuple):
    """Both numbers count from 0. As text they count from 1, so `Head(3, 1)` is head 4.2."""

    layer: int
    head: int

    def __str__(self) -> str:
        return f"{self.layer + 1}.{self.head + 1}"


def heads_of(heads: Collection[Head]) -> str:
    """Returns `heads 3.1, 4.2`, or `heads 2.1 to 9.1` for one head of many layers in a row."""
    first, *others = sorted(heads)
    if not others:
        return f"head {first}"
    in_a_row = [Head(first.layer + step, first.head) for step in range(1, len(heads))]
    if len(others) > 2 and others == in_a_row:
        return f"heads {first} to {others[-1]}"
    return f"heads {', '.join(map(str, [first, *others]))}"
