"""A mean over prompts, with its 95% interval."""

import math
from dataclasses import dataclass

from jaxtyping import Float
from scipy.stats import binomtest
from scipy.stats import t as student
from torch import Tensor


@dataclass(frozen=True)
class Estimate:
    label: str
    effects: Float[Tensor, " case"]
    """One for each pair or prompt. For an accuracy, each is true or false."""

    @property
    def mean(self) -> float:
        return float(self.effects.double().mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's for a share, and otherwise Student's."""
        count = len(self.effects)
        if not self.effects.is_floating_point():
            low, high = binomtest(int(self.effects.sum()), count).proportion_ci(method="wilson")
            return float(low), float(high)
        if count < 2:
            return math.nan, math.nan
        half = float(student.ppf(0.975, count - 1) * float(self.effects.std()) / math.sqrt(count))
        return self.mean - half, self.mean + half

    def __repr__(self) -> str:
        low, high = self.interval
        spread = f"95% interval {low:z.3f} to {high:z.3f}, n={len(self.effects):,}"
        return f"{self.label}: {self.mean:z.3f} ({spread})"
