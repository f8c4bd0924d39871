"""What the tests of a theory return, and the thresholds at which they pass.

A `CheckResult` holds the `Test`s of the whole theory, a `LookResult` with the `Test`s of each look, a
`ShapeResult` for each shape of graph that was tried, and the `Counterexample`s.

The thresholds are fixed, so that verdicts can be compared between runs. `sentences.py` and
`docs/programs.md` state them in words, such as "half" and "twice".
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from graphmech.tasks import Role
from graphmech.theories.heads import Head

MIN_CASES = 20
"""A test with fewer cases is "not tested", which is no pass."""
MIN_SAID = 0.9
"""Said: the share of steps at which the theory must allow the model's token."""
MAX_LET_IN = 0.5
"""Said: the largest share of the wrong tokens on offer that it may allow, its false-positive rate."""
MIN_ALONE = 0.9
"""Alone: the share of its accuracy that the model must retain with only the named heads left free."""
MIN_RECOVERY = 0.5
"""Alone: the share that those heads must win back of what uniform attention in all heads costs."""
MIN_ATTENTION = 0.6
"""Attention: the share of a look's attention on edges that must fall on those that it keeps."""
MIN_ATTENTION_LIFT = 2
"""Attention: that share must also be so many times what uniform attention would give them."""
MIN_STEERED = 0.75
"""Steered: the share of cases in which the model must give the theory's new answer."""
MIN_UNMOVED = 0.8
"""Unmoved: the share of cases in which the model must stay with the theory's unchanged answer."""

CONTROLS = {
    "said": "solver",
    "alone": "even",
    "attention": "even",
    "steered": "blinded",
    "unmoved": "steered",
}
"""What each test's control is called in the name of its metric, as in `said/solver`."""

Status = Literal["passed", "failed", "not tested"]


class Witness(NamedTuple):
    """A prompt on which a test went wrong, and a sentence that says how."""

    prompt: str
    what_happened: str


class Test(NamedTuple):
    """The result of one test of a theory, or of one of its looks."""

    value: float | None
    control: float | None
    """The baseline to read the value against. `sentences.CONTROL_LABELS` says what it is."""
    cases: int
    interval: tuple[float, float] | None
    """The value's 95% confidence interval."""
    status: Status
    witness: Witness | None = None

    def decided(self, passes: bool, witness: Witness | None) -> "Test":
        """Returns this test as passed or as failed. Only a failed test carries its witness."""
        if passes:
            return self._replace(status="passed")
        return self._replace(status="failed", witness=witness)


class _HasTests:
    tests: dict[str, Test]

    @property
    def failed(self) -> list[str]:
        """Returns the names of the tests that failed."""
        return [name for name, test in self.tests.items() if test.status == "failed"]

    @property
    def not_tested(self) -> list[str]:
        """Returns the names of the tests that had too few cases."""
        return [name for name, test in self.tests.items() if test.status == "not tested"]


class Link(NamedTuple):
    """Whether a look's attention moves as the theory says when an earlier look is steered.

    The steering changes which edges the later look keeps. Both shares are of that look's attention on
    the edges that it newly keeps.
    """

    earlier_look: int
    """The index of the steered look in the list of looks."""
    steered_share: float
    unsteered_share: float
    cases: int
    is_significant: bool


@dataclass
class LookResult(_HasTests):
    """All that the tests found of one look."""

    heads: tuple[Head, ...]
    roles: frozenset[Role]
    """The roles of the tokens from which the heads look."""
    line: int
    """The line of the theory's file on which it is called."""
    tests: dict[str, Test]
    """The tests `attention`, `steered` and `unmoved`. `order` is there only if it failed."""
    links: list[Link] = field(default_factory=list)
    forms_thoughts: bool = False
    """Whether it looks as the model forms a thought."""

    @property
    def confirmed(self) -> bool:
        return not self.failed and not self.not_tested

    @property
    def figures(self) -> dict[str, float | None]:
        """Returns each test's value."""
        return {name: test.value for name, test in self.tests.items()}

    @property
    def builds_on(self) -> list[int]:
        """Returns the indices of the looks whose results are shown to direct this one's attention."""
        return [link.earlier_look for link in self.links if link.is_significant]


class Counterexample(NamedTuple):
    """A prompt after which the model says a token that the theory does not allow."""

    prompt: str
    model: str
    theory: set[str]


class ShapeResult(NamedTuple):
    """How a model and a theory fare on graphs of one shape and size.

    `model_right`, `theory_right` and `agree` are shares of whole answers. The fields are the columns of
    `tables/shapes.csv`.
    """

    shape: str
    size: int
    graphs: int
    model_right: float
    theory_right: float
    agree: float
    let_in: float | None
    """The share of the wrong tokens on offer that the theory allows."""

    @property
    def holds(self) -> bool:
        """Tells whether the theory meets the thresholds of the test `said` on these graphs."""
        return self.agree >= MIN_SAID and (self.let_in or 0) <= MAX_LET_IN


@dataclass
class CheckResult(_HasTests):
    """All that the tests found of one theory."""

    name: str
    tests: dict[str, Test]
    """The tests of the whole theory, `said` and `alone`."""
    looks: list[LookResult]
    extra_metrics: dict[str, float | None]
    """Metrics that are reported beside those tests."""
    shapes: list[ShapeResult] = field(default_factory=list)
    counterexamples: list[Counterexample] = field(default_factory=list)
    """The smallest come first."""

    @property
    def partly_confirmed(self) -> bool:
        """Tells whether `said` and `alone` pass. That is so for a confirmed theory too."""
        return not self.failed and not self.not_tested

    @property
    def confirmed(self) -> bool:
        return self.partly_confirmed and all(look.confirmed for look in self.looks)

    def weakest(self, name: str) -> Test | None:
        """Returns the test of this name from the look that fares worst in it."""
        tests = [look.tests[name] for look in self.looks if look.tests[name].value is not None]
        return min(tests, key=lambda test: test.value or 0, default=None)

    @property
    def figures(self) -> dict[str, float | None]:
        """Returns all metrics by name, such as `said`, its control `said/solver`, and `said_steps`.

        For a test of the looks, they are those of the weakest look.
        """
        metrics: dict[str, float | None] = {}
        for name, control_name in CONTROLS.items():
            test = self.tests[name] if name in self.tests else self.weakest(name)
            metrics[name] = test.value if test else None
            metrics[f"{name}/{control_name}"] = test.control if test else None
            metrics[f"{name}_steps"] = test.cases if test else 0
        return metrics | self.extra_metrics
