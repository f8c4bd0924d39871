"""Arithmetic on figures that may be undefined, and a base class for sums over batches."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torchmetrics
from torch import Tensor

Scalars = dict[str, float | None]
"""Figures by name. None stands for an undefined one, such as the mean of nothing."""
Table = list[dict[str, Any]]
"""The rows of a table, each by the names of the columns."""


def defined(value: Tensor | float) -> float | None:
    """Returns the value as a float, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None


def ratio(part: Tensor | float, whole: Tensor | float) -> float | None:
    """Returns `part / whole`, or None if that is undefined."""
    return defined(float(part) / float(whole)) if whole else None


def mean_of(values: Iterable[float | None]) -> float | None:
    """Returns the mean of the values that are not None, or None if there are no such values."""
    numbers = [value for value in values if value is not None]
    return ratio(math.fsum(numbers), len(numbers))


def under(prefix: str, figures: Mapping[str, float | None]) -> dict[str, float]:
    """Returns the defined figures whose names start with the prefix, by the rest of their names.

    `under("a/", {"a/x": 1, "a/y": None, "b/z": 2})` is `{"x": 1}`.
    """
    return {
        name.removeprefix(prefix): value
        for name, value in figures.items()
        if name.startswith(prefix) and value is not None
    }


class Tally(torchmetrics.Metric):
    """Keeps running sums in float64, so that a result does not depend on the batch size.

    Each keyword argument becomes an attribute, which starts as zeros of that shape.
    """

    full_state_update = False

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        super().__init__(sync_on_compute=False)
        for name, shape in shapes.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), "sum")
