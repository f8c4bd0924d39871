"""The terms in which a measurement says what it found: metrics, verdicts, and a model's findings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import pandas

from graphmech.measurements.blocks import Bounds
from graphmech.measurements.tally import Scalars, Table, under
from graphmech.tasks import Task
from graphmech.words import counted as counted

SHARE: Bounds = (0, 1)
SIGNED_SHARE: Bounds = (-1, 1)
POSITIVE: Bounds = (0, math.inf)
MIN_CASES = 20
"""No verdict is drawn from fewer."""
FAILS, HOW, TRUST = "Where does it fail?", "How does it do it?", "Can the traces be trusted?"
"""Questions that several measurements answer."""

T = TypeVar("T")
Tone = Literal["good", "mixed", "bad", "plain"]


@dataclass(frozen=True)
class Metric:
    """One named number, as the console, the reports and the timeline show it."""

    name: str
    label: str
    meaning: str = ""
    """What it is, as the end of a sentence that starts with its label and "is"."""
    cases: tuple[str, str] | None = None
    """The metric that counts its cases, and what they are."""
    controls: Mapping[str, str | float] = field(default_factory=dict)
    """Its rivals by label, the strongest first. Each is a metric's name or a constant."""
    bounds: Bounds | None = SHARE
    """The values that are possible. Without them, no interval is drawn."""
    compared: bool = True
    """Whether sweeps and timelines draw it."""
    curve: str = ""
    """The title of the training panel that draws it."""


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    answer: str
    """A short sentence without figures. A sweep counts the jobs that share it."""
    evidence: str = ""
    cases: float | None = None
    details: str = ""
    question: str = ""
    """By default, the first line of the measurement's docstring."""
    warning: str = ""
    """Put above all verdicts, none of which is then good news."""
    is_final: bool = False
    """Whether it leaves the other questions without meaning."""


class Findings(dict[str, float]):
    """The metrics of one model that are defined, and its tables. In a sweep, `task` is None."""

    def __init__(
        self, metrics: Scalars, tables: Mapping[str, Table] | None = None, task: Task | None = None
    ) -> None:
        super().__init__(under("", metrics))
        self._tables, self.task = tables or {}, task

    def table(self, name: str) -> pandas.DataFrame:
        """Empty if there is none of that name."""
        return pandas.DataFrame(self._tables.get(name))

    def record(self, file: str, kind: Callable[..., T]) -> T:
        """A JSON file of the results, as an object of that kind."""
        raise KeyError(file)

    def curve(self, name: str) -> pandas.DataFrame:
        """The `stage`, `step` and `value` of each time that a metric was logged in training."""
        return pandas.DataFrame(columns=["stage", "step", "value"])

    def text(self, name: str, places: int | None = None) -> str:
        return number(self.get(name), places)

    def controls_of(self, metric: Metric) -> dict[str, float]:
        known = {label: one for label, one in metric.controls.items() if not isinstance(one, str)}
        known |= {label: self[str(one)] for label, one in metric.controls.items() if one in self}
        return {label: known[label] for label in metric.controls if label in known}


def number(value: Any, places: int | None = None) -> str:
    if value is None or value != value:
        return "undefined"
    if places is None:
        places = 0 if isinstance(value, int) else 3 if abs(value) < 2 else 1
    return f"{value:z,.{places}f}"
