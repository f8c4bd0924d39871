"""history.csv: every figure that a run logged."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from graphmech.store.files import reading, write_table

if TYPE_CHECKING:
    import pandas

LOSSES = {"train/loss": "Training", "val/loss": "Validation"}
_COLUMNS = ("stage", "step", "metric", "value")


class History:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.values: dict[tuple[str, int, str], float] = {}
        if path.exists():
            with reading(path):
                text = path.read_text("utf-8")
                if not text.endswith("\n"):
                    raise ValueError("it is cut short")
                for row in csv.DictReader(text.splitlines()):
                    self.add(row["stage"], int(row["step"]), {row["metric"]: float(row["value"])})

    def add(self, stage: str, step: int, figures: Mapping[str, float]) -> None:
        self.values |= {(stage, step, name): float(value) for name, value in figures.items()}

    def of(self, stage: str) -> dict[int, dict[str, float]]:
        """A stage's figures, by step."""
        steps: dict[int, dict[str, float]] = {}
        for (logged_in, step, name), value in sorted(self.values.items()):
            if logged_in == stage:
                steps.setdefault(step, {})[name] = value
        return steps

    def frame(self) -> "pandas.DataFrame":
        import pandas

        rows = [(*key, value) for key, value in self.values.items()]
        return pandas.DataFrame(rows, None, _COLUMNS)

    def check(self, is_whole: bool) -> None:
        with reading(self.path):
            if not is_whole:
                raise ValueError("it lacks its last rows")

    def last(self, metric: str | None) -> float | None:
        """From validation data, never from the final analysis."""
        logged = [key for key in self.values if key[2] == metric and key[0] != "analysis"]
        return self.values[max(logged)] if logged else None

    def rewind(self, stage: str, step: int = 0) -> None:
        """Forget what a stage logged after its checkpoint, since those steps come again."""
        kept = (key for key in self.values if key[0] != stage or 0 < key[1] <= step)
        self.values = {key: self.values[key] for key in kept}

    def write(self) -> None:
        # Lightning hands figures over in the order in which it first met them, which a resume changes.
        ordered = sorted(self.values.items(), key=lambda item: (item[0][0] == "analysis", item[0]))
        rows = [dict(zip(_COLUMNS, (*key, value), strict=True)) for key, value in ordered]
        write_table(self.path, rows, _COLUMNS)
