"""A mean over prompts with its confidence interval, in which patching and ablation report."""

from dataclasses import dataclass

from jaxtyping import Float
from scipy.stats import binomtest
from torch import Tensor

from graphmech.measurements import significance


@dataclass(frozen=True)
class Estimate:
    """A mean over prompts or pairs, with its 95% interval.

    Attributes:
        label: What was measured, in words.
        effects: One value for each prompt or pair. For an accuracy, each is True or False.
    """

    label: str
    effects: Float[Tensor, " case"]

    @property
    def mean(self) -> float:
        return float(self.effects.double().mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Returns the mean's 95% interval: Wilson's for an accuracy, and otherwise Student's t."""
        if self.effects.is_floating_point():
            return significance.interval(self.effects.tolist())
        test = binomtest(int(self.effects.sum()), len(self.effects))
        low, high = test.proportion_ci(method="wilson")
        return float(low), float(high)

    def __repr__(self) -> str:
        low, high = self.interval
        # The format "z" prints -0.000 as 0.000.
        spread = f"95% interval {low:z.3f} to {high:z.3f}, n={len(self.effects):,}"
        return f"{self.label}: {self.mean:z.3f} ({spread})"
