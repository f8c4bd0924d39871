"""The counters in which a test gathers its cases, and the rule that turns a count into a result."""

import math
from dataclasses import dataclass

from scipy.stats import binomtest

from graphmech.theories.results import MIN_CASES, Test, Witness
from graphmech.theories.steps import Step


@dataclass
class Ratio:
    """A sum of numerators over a sum of denominators, with the number of cases behind it.

    `add(True)` counts a success in one trial. `add(2, out_of=5)` counts one case with 2 of 5.
    """

    numerator: float = 0
    denominator: float = 0
    cases: int = 0

    def add(self, amount: float, out_of: float = 1, cases: int = 1) -> None:
        self.numerator += amount
        self.denominator += out_of
        self.cases += cases

    @property
    def value(self) -> float | None:
        return self.numerator / self.denominator if self.denominator else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Returns Wilson's 95% interval, as if each case were a success or a failure."""
        if self.value is None or not self.cases:
            return None
        successes = round(min(self.value, 1) * self.cases)
        low, high = binomtest(successes, self.cases).proportion_ci(method="wilson")
        return float(low), float(high)

    def reaches(self, threshold: float) -> bool:
        return self.value is not None and self.value >= threshold


class ShortestWitness:
    """Keeps, of all the steps at which a test went wrong, the one with the shortest prompt."""

    def __init__(self) -> None:
        self.witness: Witness | None = None
        self._position = math.inf

    def offer(self, step: Step, what_happened: str) -> None:
        if step.position < self._position:
            self._position = step.position
            self.witness = Witness(step.prompt, what_happened)


def judge(ratio: Ratio, control: float | None, passes: bool, witness: Witness | None) -> Test:
    """Returns a test's result. With too few cases it is "not tested", whatever `passes` says."""
    test = Test(ratio.value, control, ratio.cases, ratio.interval, "not tested")
    if ratio.cases < MIN_CASES or ratio.value is None:
        return test
    return test.decided(passes, witness)
