"""The base of every accumulator: exact sums, which no batch size changes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

Scalars = dict[str, float | None]
"""Named results. None is a figure that is undefined."""
Table = list[dict[str, Any]]


def under(prefix: str, figures: Mapping[str, float | None]) -> dict[str, float]:
    """The defined figures whose names start with the prefix, by the rest of their names."""
    known = {name: value for name, value in figures.items() if value is not None}
    return {name.removeprefix(prefix): known[name] for name in known if name.startswith(prefix)}


def ratio(part: Tensor | float, whole: Tensor | float) -> float | None:
    return defined(float(part) / float(whole)) if whole else None


def mean_of(values: Iterable[float | None]) -> float | None:
    """Of those that are defined."""
    present = [value for value in values if value is not None]
    return ratio(math.fsum(present), len(present))


def defined(value: Tensor | float) -> float | None:
    return float(value) if math.isfinite(value) else None


class Tally(Metric):
    full_state_update = False

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        super().__init__(sync_on_compute=False)
        for name, shape in shapes.items():
            self.add_state(name, torch.zeros(shape, dtype=torch.float64), "sum")
