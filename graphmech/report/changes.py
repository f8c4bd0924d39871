"""What one swept key does to one metric, whether that is significant, and how a report words it.

A `Gap` is the difference between two values of the key, and a `Change` holds the gaps between all
pairs of values. `comparisons.py` computes both from a sweep's jobs. Seeds are the only source of certainty.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import networkx
import numpy

from graphmech.measurements.findings import decimal_places, number
from graphmech.measurements.significance import MAX_SEEDS, SIGNIFICANCE_LEVEL, FTest, NoisyValue
from graphmech.words import counted, listed


class Gap(NamedTuple):
    """How a metric differs between two values of a key."""

    values: tuple[str, str]
    means: tuple[float, float]
    """The metric's mean under each of the two values."""
    difference: NoisyValue
    """The second mean less the first."""
    is_paired: bool
    """Whether the difference was taken within each seed."""
    control_clause: str
    """What the metric's control does meanwhile, such as ", while chance goes from 0.600 to 0.260"."""


class Change(NamedTuple):
    """What one key does to a metric. It is tested once, over all of its values, and `str` words it."""

    key: str
    gaps: Sequence[Gap]
    """The gaps that rest on several seeds, or all gaps if none does."""
    value_count: int
    """How many values the key has, including those that are in no gap."""
    max_difference: float
    """The largest difference that the metric's bounds allow."""
    tests_on_page: int = 1
    """How many changes the same page tests, this one included."""

    @property
    def seeds(self) -> int:
        """The fewest seeds that any gap rests on."""
        return min(gap.difference.seeds for gap in self.gaps)

    @property
    def widest_gap(self) -> Gap:
        return max(self.gaps, key=lambda gap: abs(gap.difference.mean))

    @property
    def significance_level(self) -> float:
        """By Bonferroni's correction, the page's tests share one 5% chance of a false positive."""
        return SIGNIFICANCE_LEVEL / self.tests_on_page

    @property
    def _compared_values(self) -> networkx.Graph:
        """A graph whose nodes are the key's values, with an edge for each gap."""
        return networkx.Graph([gap.values for gap in self.gaps])

    @property
    def test(self) -> FTest:
        # Among n values that gaps connect, n - 1 differences determine all the others.
        graph = self._compared_values
        degrees_of_freedom = len(graph) - networkx.number_connected_components(graph)
        return FTest([gap.difference for gap in self.gaps], degrees_of_freedom)

    @property
    def is_significant(self) -> bool:
        return self.seeds > 1 and self.test.p_value < self.significance_level

    @property
    def beaten_values(self) -> dict[str, list[str]]:
        """Maps each value of the key to the values that it beats, by post-hoc t-tests of all pairs.

        `{"4": ["1", "2"], "2": ["1"]}` says that the metric is significantly higher with 4 than with 1
        or 2, and with 2 than with 1. The value that beats the most comes first. Pairs are tested only if
        the F-test is significant, and with a further Bonferroni correction for their number.
        """
        if not self.is_significant:
            return {}
        beaten_values = defaultdict(list)
        for gap in self.gaps:
            # A metric that counts, such as the reach, may show the very same gap in every seed. Its
            # standard error of 0 is then replaced by the one pooled over all gaps.
            difference = gap.difference.with_error_if_unknown(self.test.error)
            low, high = difference.interval(level=self.significance_level / len(self.gaps))
            first, second = gap.values
            if low > 0:
                beaten_values[second].append(first)
            elif high < 0:
                beaten_values[first].append(second)
        return dict(sorted(beaten_values.items(), key=lambda item: -len(item[1])))

    @property
    def leader(self) -> str | None:
        """The value under which the metric is shown to be higher than under every other, if there is one."""
        for value, lower in self.beaten_values.items():
            if len(lower) == self.value_count - 1:
                return value
        return None

    def __str__(self) -> str:
        return " ".join([*self._sentences_on_size(), *self._sentences_on_significance()])

    def _sentences_on_size(self) -> Iterator[str]:
        gap = self.widest_gap
        compared_count = len(self._compared_values)
        if compared_count < self.value_count:
            which_gap = (
                f", the widest gap among the {compared_count} of its {self.value_count} values "
                "that have enough jobs to compare"
            )
        elif compared_count > 2:
            which_gap = f", the widest gap among its {compared_count} values"
        else:
            which_gap = ""
        before, after = with_equal_decimals(*gap.means)
        yield (
            f"From {self.key}={gap.values[0]} to {gap.values[1]}{which_gap}, it goes from "
            f"{before} to {after}{gap.control_clause}."
        )
        if not all(gap.is_paired for gap in self.gaps):
            yield "Values with no seed in common are compared unpaired."

    def _sentences_on_significance(self) -> Iterator[str]:
        if self.seeds < 2:
            yield "That rests on a single seed."
            return
        most_seeds = max(gap.difference.seeds for gap in self.gaps)
        seeds = str(self.seeds) if self.seeds == most_seeds else f"{self.seeds} to {most_seeds}"
        if math.isnan(self.test.p_value):
            yield f"The {seeds} seeds agree exactly, so their noise is unknown."
            return

        has_one_gap = len(self.gaps) == 1
        evidence = self._interval_clause() if has_one_gap else self._p_value_clause()
        if self.is_significant:
            yield f"{self.key} matters: over {seeds} seeds, {evidence}."
            if not has_one_gap:
                yield self._sentence_on_pairs()
            return
        yield f"{self.key} is not shown to matter: over {seeds} seeds, {evidence}."
        if self.test.effect:
            needed = self.test.seeds_to_decide(self.significance_level)
            if needed < MAX_SEEDS:
                yield f"If an effect of this size is real, {counted(needed, 'seed')} would decide."

    def _sentence_on_pairs(self) -> str:
        opening = f"In t-tests of the {len(self.gaps)} pairs, which share that level,"
        if not self.beaten_values:
            return f"{opening} no two values are shown to differ."
        clauses = [
            f"{value} is above {listed(lower)}" for value, lower in self.beaten_values.items()
        ]
        return f"{opening} {'; '.join(clauses)}."

    def _interval_clause(self) -> str:
        bounds = (-self.max_difference, self.max_difference)
        low, high = self.widest_gap.difference.interval(bounds, self.significance_level)
        widened = ""
        if self.tests_on_page > 1:
            widened = f", widened for the {self.tests_on_page} tests on this page,"
        return f"the 95% interval of the change{widened} is {low:+.3f} to {high:+.3f}"

    def _p_value_clause(self) -> str:
        p_value = self.test.p_value
        outcome = "p < 0.000001" if p_value < 1e-6 else f"p = {_two_digits(p_value)}"
        which_tests = "it"
        if self.tests_on_page > 1:
            which_tests = f"each of the {self.tests_on_page} tests on this page"
        return (
            f"one F-test of the {len(self._compared_values)} values gives {outcome}, where "
            f"{which_tests} needs p < {_two_digits(self.significance_level)}"
        )


def with_equal_decimals(first: float, second: float) -> tuple[str, str]:
    """Returns both numbers as text with the same number of decimals, as in "1.0" and "5.7"."""
    places = decimal_places(max(abs(first), abs(second)))
    return number(float(first), places), number(float(second), places)


def _two_digits(probability: float) -> str:
    """Returns two significant digits with no exponent: 0.0000712 becomes "0.000071"."""
    return numpy.format_float_positional(probability, precision=2, fractional=False, trim="-")
