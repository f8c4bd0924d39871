"""The terms in which a measurement says what it found.

A `Metric` declares how one named number is shown. `Findings` hold one model's numbers and tables.
A `Verdict` answers a question about the model from those, in words.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import pandas

from graphmech.measurements.blocks import Bounds
from graphmech.measurements.tally import Scalars, Table
from graphmech.tasks import Task
from graphmech.words import counted as counted

# The usual values of `Metric.bounds`.
SHARE: Bounds = (0, 1)
SIGNED_SHARE: Bounds = (-1, 1)
POSITIVE: Bounds = (0, math.inf)

MIN_CASES = 20
"""No verdict is drawn from a smaller sample."""

# The values of `Verdict.question` that several measurements answer.
FAILS_QUESTION = "Where does it fail?"
HOW_QUESTION = "How does it do it?"
TRUST_QUESTION = "Can the traces be trusted?"

T = TypeVar("T")
Tone = Literal["good", "mixed", "bad", "plain"]
"""Whether a verdict is good or bad news, which sets its colour. A plain one is neither."""


@dataclass(frozen=True)
class Metric:
    """Declares one named number, and how the console, the reports and the timeline show it."""

    name: str
    label: str
    meaning: str = ""
    """What it is, as the end of a sentence that starts with its label and "is"."""
    cases: tuple[str, str] | None = None
    """The figure that holds its sample size, and the unit, as in `("circuit/traces", "trace")`."""
    controls: Mapping[str, str | float] = field(default_factory=dict)
    """Its baselines by label, each a figure's name or a constant.

    List the strongest first, since sweeps and timelines show only the first that was measured.
    """
    bounds: Bounds | None = SHARE
    """The values that are possible. Without them, no interval is drawn."""
    compared: bool = True
    """Whether sweeps and timelines draw it."""
    curve: str = ""
    """The title of the panel of training curves in which it is drawn, if it is."""


@dataclass(frozen=True)
class Verdict:
    """A measurement's answer to one question about the model."""

    tone: Tone
    answer: str
    """A short sentence without numbers. A sweep counts the jobs that share it."""
    evidence: str = ""
    """A sentence with the numbers that decide the answer."""
    cases: float | None = None
    """The size of the sample behind it. Below `MIN_CASES`, reports withhold the answer."""
    details: str = ""
    """Further sentences, which only the measurement's own section shows."""
    question: str = ""
    """The question that it answers. By default, that is the first line of the measurement's docstring."""
    warning: str = ""
    """A text to put above all verdicts, none of which is then shown as good news."""
    is_final: bool = False
    """Whether it leaves the other questions without meaning, as when the model has no skill at all."""


class Findings(dict[str, float]):
    """One model's figures by name, without the undefined ones, and its tables.

    This class holds results that are still in memory. Its subclass `StoredFindings` reads them from a
    run folder, and so also has the run's JSON files and training curves. In a sweep, `task` is None.
    """

    def __init__(
        self, metrics: Scalars, tables: Mapping[str, Table] | None = None, task: Task | None = None
    ) -> None:
        super().__init__({name: value for name, value in metrics.items() if value is not None})
        self._tables = tables or {}
        self.task = task

    def table(self, name: str) -> pandas.DataFrame:
        """Returns the table of that name, or an empty one if there is none."""
        return pandas.DataFrame(self._tables.get(name))

    def record(self, file: str, kind: Callable[..., T]) -> T:
        """Raises KeyError, as these findings have no files. `StoredFindings` reads a JSON file here."""
        raise KeyError(file)

    def picture_path(self, name: str) -> Path:
        """Returns the file of the picture of that name, which for stored findings is in their folder."""
        return Path("figures", f"{name}.png")

    def curve(self, name: str) -> pandas.DataFrame:
        """Returns a figure's training curve, which is empty unless the findings are stored ones."""
        return pandas.DataFrame(columns=["stage", "step", "value"])

    def text(self, name: str, places: int | None = None) -> str:
        """Returns a figure as text, which is "undefined" if it is missing."""
        return number(self.get(name), places)

    def controls_of(self, metric: Metric) -> dict[str, float]:
        """Returns the value of each of a metric's controls by label, without the unmeasured ones."""
        values = {}
        for label, control in metric.controls.items():
            if not isinstance(control, str):
                values[label] = control
            elif control in self:
                values[label] = self[control]
        return values


def number(value: Any, places: int | None = None) -> str:
    """Returns a number as reports write it: "2,000", "0.934", "17.5" or "undefined"."""
    if value is None or math.isnan(value):
        return "undefined"
    if places is None:
        places = 0 if isinstance(value, int) else decimal_places(abs(value))
    return f"{value:z,.{places}f}"  # `z` writes -0.000 as 0.000


def decimal_places(size: float) -> int:
    """Returns 3 for a number that may be a share, and 1 for a larger one."""
    return 3 if size < 2 else 1
