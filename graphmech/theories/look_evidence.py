"""What has been counted of one look, and how its tests are judged from that.

`look_tests.py` runs the tests and fills these counters. It also explains what each test asks.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from graphmech.tasks import Role
from graphmech.theories import results
from graphmech.theories.counting import Ratio, ShortestWitness, judge
from graphmech.theories.heads import Head
from graphmech.theories.results import MIN_CASES, Link, LookResult, Test
from graphmech.theories.theory import Look

_MIN_SHIFT = 0.1
"""A look builds on another if steering that one shifts so much of its attention."""
_MIN_STANDARD_ERRORS = 3
"""The shift must also be so many standard errors."""

TrialKind = Literal["steered", "unmoved", "unmoved at a kept edge"]
"""What the theory says when a look returns another edge, and so which test the trial is a case of.

- "steered": it no longer allows the model's token.
- "unmoved": it says the same as before, and the look did not keep that edge.
- "unmoved at a kept edge": it says the same, and the look did keep that edge. These weaker trials are
  the fallback of the test `unmoved`, for graphs in which nearly every other edge changes the answer.
"""


class AttentionShift(NamedTuple):
    """A look's share of attention on the edges that it newly keeps once an earlier look is steered."""

    steered: float
    unsteered: float


class LookEvidence:
    """All the counters of one look."""

    def __init__(self) -> None:
        self.heads: set[Head] = set()
        self.roles: set[Role] = set()
        """The roles of the tokens from which the heads look."""
        self.forms_thoughts = False
        self.open_tests = {"attention", "steered", "unmoved"}
        """The tests that still take cases."""

        self.attention = Ratio()
        """The heads' attention on the kept edges, over their attention on all edges."""
        self.uniform_attention = Ratio()
        """The control of `attention`: that ratio if all edges got the same attention."""
        self.model_follows: dict[TrialKind, Ratio] = defaultdict(Ratio)
        """For each kind of trial, how often the steered model says what the theory then says."""
        self.follows_when_spread = Ratio()
        """The control of `steered`: how often it does so with the heads spread over all edges."""
        self.stays_when_steered = Ratio()
        """The control of `unmoved`: how often the answer stays in trials in which it should change."""
        self.in_order = Ratio()
        """How often the kept edges do not depend on calls whose results these heads cannot read."""

        self.witnesses: dict[str, ShortestWitness] = defaultdict(ShortestWitness)
        """For each test's name, the shortest prompt on which it went wrong."""
        self.shifts: dict[Look, list[AttentionShift]] = defaultdict(list)
        """For each earlier look, how steering it shifted this look's attention."""

    def close_tests_with_enough_cases(self) -> None:
        """Leaves open only the tests that have too few cases for a verdict."""
        cases = {
            "attention": self.attention.cases,
            "steered": self.model_follows["steered"].cases,
            "unmoved": self.model_follows["unmoved"].cases,
        }
        self.open_tests = {name for name in self.open_tests if cases[name] < MIN_CASES}

    def result(self, look: Look, all_looks: Sequence[Look]) -> LookResult:
        """Judges the look. Its links name other looks by their index in `all_looks`."""
        links = [
            _link(all_looks.index(earlier_look), shifts)
            for earlier_look, shifts in sorted(self.shifts.items())
        ]
        return LookResult(
            heads=tuple(sorted(self.heads)),
            roles=frozenset(self.roles),
            line=look.lines[0],
            tests=self._tests(),
            links=links,
            forms_thoughts=self.forms_thoughts,
        )

    def _tests(self) -> dict[str, Test]:
        # The heads must give the kept edges a fixed share of their attention, and also a multiple of
        # the share that uniform attention would give them.
        uniform_share = self.uniform_attention.value or 0
        min_attention = max(results.MIN_ATTENTION, results.MIN_ATTENTION_LIFT * uniform_share)
        # For a look that keeps most edges, `min_attention` is above 1. Such a look is meant to fail, since
        # a head that chose nothing would fit it as well. No single step need be a witness of that.

        steered = self.model_follows["steered"]
        unmoved = _cases_of_unmoved(
            self.model_follows["unmoved"], self.model_follows["unmoved at a kept edge"]
        )
        tests = {
            "attention": self._judge(
                "attention", self.attention, self.uniform_attention, min_attention
            ),
            "steered": self._judge(
                "steered", steered, self.follows_when_spread, results.MIN_STEERED
            ),
            "unmoved": self._judge(
                "unmoved", unmoved, self.stays_when_steered, results.MIN_UNMOVED
            ),
        }
        # One step out of order is a failure, so this test needs no threshold and no number of cases.
        if witness := self.witnesses["order"].witness:
            order = self.in_order
            tests["order"] = Test(order.value, None, order.cases, order.interval, "failed", witness)
        return tests

    def _judge(self, name: str, ratio: Ratio, control: Ratio, threshold: float) -> Test:
        return judge(ratio, control.value, ratio.reaches(threshold), self.witnesses[name].witness)


def _cases_of_unmoved(at_other_edges: Ratio, at_kept_edges: Ratio) -> Ratio:
    """Returns the trials by which `unmoved` is judged, which are normally those at other edges.

    In a tree, say, too few other edges leave the theory's answer as it was. The trials at kept edges
    then take their place, unless those few other edges did move the model.
    """
    if at_other_edges.cases >= MIN_CASES:
        return at_other_edges
    if at_other_edges.cases and not at_other_edges.reaches(results.MIN_UNMOVED):
        return at_other_edges
    return at_kept_edges


def _link(earlier_look: int, shifts: Sequence[AttentionShift]) -> Link:
    """Returns the mean shift of a look's attention, with a paired test of whether it is significant."""
    steered = fmean(shift.steered for shift in shifts)
    unsteered = fmean(shift.unsteered for shift in shifts)
    is_significant = False
    if len(shifts) >= MIN_CASES:
        differences = [shift.steered - shift.unsteered for shift in shifts]
        standard_error = stdev(differences) / len(shifts) ** 0.5
        threshold = max(_MIN_SHIFT, _MIN_STANDARD_ERRORS * standard_error)
        is_significant = steered - unsteered > threshold
    return Link(earlier_look, steered, unsteered, len(shifts), is_significant)
