"""history.csv, which has one row for every value that a run logged: its stage, step, metric and value.

The training stages count their steps from 1. The final metrics are the stage "analysis", at step 0.
"""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from graphmech.store.files import reading, write_table

if TYPE_CHECKING:
    import pandas

LOSSES = {"train/loss": "Training", "val/loss": "Validation"}
"""The backbone's losses, with their labels in a plot."""
_COLUMNS = ("stage", "step", "metric", "value")


class _Key(NamedTuple):
    stage: str
    step: int
    metric: str


class History:
    """The rows of history.csv in memory. They are read if the file exists, and saved only by `write`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values: dict[_Key, float] = {}
        if path.exists():
            self._read()

    def _read(self) -> None:
        with reading(self.path):
            text = self.path.read_text("utf-8")
            if not text.endswith("\n"):
                raise ValueError("it is cut short")
            for row in csv.DictReader(text.splitlines()):
                self.add(row["stage"], int(row["step"]), {row["metric"]: float(row["value"])})

    def add(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        """Records the value of each metric, in place of any earlier one at this step."""
        for metric, value in metrics.items():
            self.values[_Key(stage, step, metric)] = float(value)

    def of(self, stage: str) -> dict[int, dict[str, float]]:
        """Returns a stage's metrics by step, such as `{100: {"train/loss": 1.2}, 200: ...}`."""
        metrics_by_step: dict[int, dict[str, float]] = {}
        for key, value in sorted(self.values.items()):
            if key.stage == stage:
                metrics_by_step.setdefault(key.step, {})[key.metric] = value
        return metrics_by_step

    def frame(self) -> "pandas.DataFrame":
        import pandas

        rows = [(*key, value) for key, value in self.values.items()]
        return pandas.DataFrame(rows, columns=_COLUMNS)

    def refuse_as_cut_short(self) -> NoReturn:
        """Raises the error for a history.csv that has lost its last rows."""
        with reading(self.path):  # which words the error as for any damaged or missing file
            raise ValueError("it lacks its last rows")

    def last(self, metric: str | None) -> float | None:
        """Returns a metric's last value during training, or None if it has none or no metric is named.

        The final analysis is left out, so that a sweep never chooses its settings on the test examples.
        """
        keys = [key for key in self.values if key.metric == metric and key.stage != "analysis"]
        if not keys:
            return None
        return self.values[max(keys)]  # "backbone" sorts before "transcoder", as it runs before it

    def rewind(self, stage: str, step: int = 0) -> None:
        """Forgets what a stage logged after `step`, since a resumed run logs it again. 0 forgets all."""
        self.values = {
            key: value
            for key, value in self.values.items()
            if key.stage != stage or 0 < key.step <= step
        }

    def write(self) -> None:
        """Writes the rows sorted, with the analysis last, so that a resumed run gives the same file."""
        keys = sorted(self.values, key=lambda key: (key.stage == "analysis", key))
        rows = [key._asdict() | {"value": self.values[key]} for key in keys]
        write_table(self.path, rows, _COLUMNS)
