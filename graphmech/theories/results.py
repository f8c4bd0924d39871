"""What the tests of a theory found, and the limits by which it passes them. The limits are fixed."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from scipy.stats import binomtest

from graphmech.tasks import Role
from graphmech.theories.heads import Head

MIN_CASES = 20
"""A test with fewer cases is not tested, which is no pass."""
LEAST_SAID, MOST_LET_IN = 0.9, 0.5
LEAST_ATTENTION, LEAST_LIFT = 0.6, 2
LEAST_STEERED, LEAST_UNMOVED = 0.75, 0.8
LEAST_ALONE, LEAST_WAY_UP = 0.9, 0.5

Status = Literal["passed", "failed", "not tested"]


@dataclass
class Share:
    """A sum of parts over a sum of wholes, with the number of cases behind it."""

    part: float = 0
    whole: float = 0
    cases: int = 0

    def add(self, part: float, whole: float = 1, cases: int = 1) -> None:
        self.part += part
        self.whole += whole
        self.cases += cases

    @property
    def value(self) -> float | None:
        return self.part / self.whole if self.whole else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval, as if each case were a success or a failure."""
        if self.value is None or not self.cases:
            return None
        successes = round(min(self.value, 1) * self.cases)
        low, high = binomtest(successes, self.cases).proportion_ci(method="wilson")
        return float(low), float(high)


class Witness(NamedTuple):
    """A prompt on which a test went wrong."""

    prompt: str
    what_happened: str
    """A whole sentence."""


class Test(NamedTuple):
    """One test of a theory, or of one of its looks."""

    value: float | None
    control: float | None
    cases: int
    interval: tuple[float, float] | None
    status: Status
    witness: Witness | None = None


def judged(share: Share, control: float | None, passes: bool, witness: Witness | None) -> Test:
    if share.cases < MIN_CASES or share.value is None:
        return Test(share.value, control, share.cases, share.interval, "not tested")
    if passes:
        return Test(share.value, control, share.cases, share.interval, "passed")
    return Test(share.value, control, share.cases, share.interval, "failed", witness)


class _HasTests:
    tests: dict[str, Test]

    @property
    def failed(self) -> list[str]:
        """The names of the tests that it failed."""
        return [name for name, test in self.tests.items() if test.status == "failed"]

    @property
    def not_tested(self) -> list[str]:
        """The names of the tests that had too few cases."""
        return [name for name, test in self.tests.items() if test.status == "not tested"]

    @property
    def passes(self) -> bool:
        return not (self.failed or self.not_tested)


class Link(NamedTuple):
    """Whether a look's attention moves as the theory says when an earlier look is steered."""

    earlier: int
    """That look's place in the list of looks."""
    moved: float
    """The share of its attention on the edges that it should newly keep."""
    unsteered: float
    cases: int
    is_shown: bool


@dataclass
class LookResult(_HasTests):
    heads: tuple[Head, ...]
    roles: frozenset[Role]
    """Of the tokens from which they look."""
    line: int
    """Of the theory's file."""
    tests: dict[str, Test]
    """`attention`, `steered` and `unmoved`. `order` is there only if it failed."""
    links: list[Link] = field(default_factory=list)
    forms_thoughts: bool = False
    """Whether it looks as the model forms a thought."""

    @property
    def confirmed(self) -> bool:
        return self.passes

    @property
    def figures(self) -> dict[str, float | None]:
        return {name: test.value for name, test in self.tests.items()}

    @property
    def builds_on(self) -> list[int]:
        """The places, in the list of looks, of those that it is shown to build on."""
        return [link.earlier for link in self.links if link.is_shown]


class Counterexample(NamedTuple):
    """A prompt after which the model says a token that the theory does not allow."""

    prompt: str
    model: str
    theory: set[str]


class ShapeResult(NamedTuple):
    """How a model and a theory fare on graphs of one shape. Shares are of whole answers."""

    shape: str
    size: int
    graphs: int
    model_right: float
    theory_right: float
    agree: float
    let_in: float | None
    """The share of the wrong choices on offer that the theory allows."""

    @property
    def holds(self) -> bool:
        return self.agree >= LEAST_SAID and (self.let_in or 0) <= MOST_LET_IN


@dataclass
class CheckResult(_HasTests):
    """All that the tests found of one theory."""

    name: str
    tests: dict[str, Test]
    """`said` and `alone`."""
    looks: list[LookResult]
    further: dict[str, float | None]
    """Figures that stand beside those tests."""
    shapes: list[ShapeResult] = field(default_factory=list)
    counterexamples: list[Counterexample] = field(default_factory=list)
    """The smallest come first."""

    @property
    def partly_confirmed(self) -> bool:
        """Whether `said` and `alone` pass. That is so for a confirmed theory too."""
        return self.passes

    @property
    def confirmed(self) -> bool:
        return self.passes and all(look.confirmed for look in self.looks)

    def weakest(self, name: str) -> Test | None:
        """Returns one test of the look that fares worst in it."""
        tests = [look.tests[name] for look in self.looks if look.tests[name].value is not None]
        return min(tests, key=lambda test: test.value or 0, default=None)

    @property
    def figures(self) -> dict[str, float | None]:
        """Each test's figure with its control and its cases. For a look's tests, that is the lowest."""
        tests: dict[str, Test | None] = dict(self.tests)
        tests |= {name: self.weakest(name) for name in CONTROLS if name not in tests}
        figures: dict[str, float | None] = {}
        for name, test in tests.items():
            figures[name] = test.value if test else None
            figures[f"{name}/{CONTROLS[name]}"] = test.control if test else None
            figures[f"{name}_steps"] = test.cases if test else 0
        return figures | self.further


CONTROLS = {
    "said": "solver",
    "alone": "even",
    "attention": "even",
    "steered": "blinded",
    "unmoved": "steered",
}
"""What each test's control is called among the figures."""
