"""Writes the measurements' results to a run folder, and reads them back for reports.

The figures go to `metrics.json`, the tables to `tables/`, and a `Note` on each measurement to
`measurements.json`. A built-in measurement is found again by its name. A user's code may be gone by the
time that a report is written, so its note also keeps its verdicts and its section, which `Replayed` repeats.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas

from graphmech.config.section import Section
from graphmech.errors import GraphmechError, first_line
from graphmech.measurements import Findings, Metric, Scalars, Verdict, fidelity, memorization
from graphmech.measurements.blocks import Block, Link, Picture
from graphmech.measurements.catalog import BUILT_IN, DEFAULT_MEASUREMENTS
from graphmech.measurements.measurement import FILE_NAME, Measurement, Result
from graphmech.measurements.subject import Need, Subject
from graphmech.store import RunFolder, read_json, reading, write_atomically, write_json, write_table
from graphmech.store.history import History
from graphmech.tasks import Task

T = TypeVar("T")
_ADDED_AFTER_FORMAT_1 = ("reward", "frontier", "program", "mechanism")


class Note(Section, allow_inf_nan=True, ser_json_inf_nan="strings"):
    """One measurement's entry in `measurements.json`."""

    about: str = ""
    """Its question."""
    figures: tuple[str, ...] = ()
    """The names of the figures that it gave."""
    tables: tuple[str, ...] = ()
    """The names of the tables that it gave."""
    reason: str | None = None
    """Why some of its figures are null, if they are."""

    # The rest is stored only for a user's measurement.
    title: str = ""
    needs: tuple[Need, ...] = ("transcoders",)
    metrics: tuple[Metric, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    blocks: tuple[str | Picture, ...] = ()

    @property
    def pictures(self) -> list[Picture]:
        return [block for block in self.blocks if isinstance(block, Picture)]

    def check_picture_names(self) -> None:
        """Raises ValueError unless each picture's name is safe to use as the name of a file."""
        if not all(FILE_NAME.fullmatch(picture.name) for picture in self.pictures):
            raise ValueError("a picture's name may hold only letters, digits, _ and -")


class Replayed(Measurement):
    """Stands in for a user's measurement, by repeating what its note holds."""

    def __init__(self, name: str, note: Note) -> None:
        note.check_picture_names()
        self.note = note
        self.title = note.title or name
        self.needs = note.needs
        # If it declared no metrics, every figure is shown under its own name.
        self.metrics = note.metrics or [
            Metric(figure, label=figure, bounds=None, curve=self.title) for figure in note.figures
        ]

    @property
    def question(self) -> str:
        return self.note.about

    def measure(self, subject: Subject) -> Result:
        raise GraphmechError(f"{self.title} was read from a folder, and has no code to run")

    def verdicts(self, found: Findings) -> Iterable[Verdict]:
        return self.note.verdicts

    def describe(self, found: Findings) -> Iterable[Block]:
        links = [Link(f"tables/{table}.csv") for table in self.note.tables]
        return [*self.note.blocks, *links]

    def pooled_curve(self, found: Findings) -> Picture | None:
        """Returns the first of its pictures that starts with a line, if there is one."""
        for picture in self.note.pictures:
            series = picture.panels[0].series if picture.panels else ()
            if series and series[0].mark == "line":
                return picture
        return None


class StoredFindings(Findings):
    """The findings in a run folder, with the `notes` and the `measurements` behind them by name."""

    def __init__(self, folder: RunFolder, task: Task | None = None) -> None:
        super().__init__(folder.metrics(), task=task)
        self.folder = folder
        if folder.status().state == "done":
            self._check_against_history()
        with reading(folder.measurements_file) as path:
            stored_notes = read_json(path) if path.exists() else self._upgrade_from_format_1()
            self.notes = {name: Note(**fields) for name, fields in stored_notes.items()}
            self.measurements = {
                name: BUILT_IN[name] if name in BUILT_IN else Replayed(name, note)
                for name, note in self.notes.items()
            }

    def _check_against_history(self) -> None:
        """Raises a `GraphmechError` if a finished run's `metrics.json` has been damaged.

        Such a run has also logged all its defined figures to its history, as step 0 of "analysis".
        """
        logged_names = History(self.folder.history_file).of("analysis").get(0, ())
        self.folder.check_metrics(self, logged_names, (int, float))

    def _upgrade_from_format_1(self) -> dict[str, Any]:
        """Adds two counts that the first format of run folders left out, and returns empty notes.

        That format kept no notes, since every run took the same measurements.
        """
        if "transcoder/fvu" in self:
            self["transcoder/examples"] = min(fidelity.MAX_EXAMPLES, self["accuracy/examples"])
        if world := self.folder.world():
            source_count = sum(1 for neighbours in world.graph.successors.values() if neighbours)
            self["memorization/nodes"] = min(memorization.MAX_SOURCES, source_count)
        return {name: {} for name in DEFAULT_MEASUREMENTS if name not in _ADDED_AFTER_FORMAT_1}

    @property
    def declared_metrics(self) -> list[Metric]:
        """The metrics of all its measurements, whether or not they have a value."""
        measurements = self.measurements.values()
        return [metric for measurement in measurements for metric in measurement.metrics]

    def has_results(self, name: str) -> bool:
        """Returns False if that measurement gave only a reason, such as a need that was not met."""
        note = self.notes[name]
        return not note.reason or any(figure in self for figure in note.figures)

    def pooled_curve(self, name: str) -> Picture | None:
        """Returns that measurement's `pooled_curve`, or None if this run has no results of it."""
        if name not in self.notes or not self.has_results(name):
            return None
        return self.measurements[name].pooled_curve(self)

    def table(self, name: str) -> pandas.DataFrame:
        """Returns a table, or an empty one if none was written. One that has been lost is an error."""
        was_written = any(name in note.tables for note in self.notes.values())
        with reading(self.folder.table(name)) as path:
            if was_written or path.exists():
                return pandas.read_csv(path)
            return pandas.DataFrame()

    def record(self, file: str, kind: Callable[..., T]) -> T:
        """Reads a JSON file of the run folder, and returns `kind` called with its fields."""
        with reading(self.folder.path / file) as path:
            return kind(**read_json(path))

    def picture_path(self, name: str) -> Path:
        return self.folder.path / super().picture_path(name)

    def curve(self, name: str) -> pandas.DataFrame:
        """Returns the `stage`, `step` and `value` of each time that a figure was logged in training."""
        return self._training_history[self._training_history["metric"] == name]

    @cached_property
    def _training_history(self) -> pandas.DataFrame:
        return self.folder.history().frame().query("stage != 'analysis'")


def write_results(
    folder: RunFolder, measurements: Mapping[str, Measurement], results: Mapping[str, Result]
) -> Scalars:
    """Writes the results, which are by measurement, to the run folder. Returns all their figures."""
    figures: Scalars = {}
    notes: dict[str, Note] = {}
    for name, result in results.items():
        tables = {table: rows for table, rows in result.tables.items() if rows}
        _refuse_taken_names(name, result.figures, tables, notes)
        notes[name] = _make_note(name, measurements[name], result, list(tables))
        figures |= result.figures
        for table, rows in tables.items():
            write_table(folder.table(table), rows)
        for path, content in result.files.items():
            if isinstance(content, str):
                write_atomically(folder.path / path, content)
            else:
                write_json(folder.path / path, content, indent=None)

    # Going through pydantic's JSON turns infinite bounds into strings, which any reader accepts.
    stored_notes = {
        name: json.loads(note.model_dump_json(exclude_unset=True)) for name, note in notes.items()
    }
    write_json(folder.measurements_file, stored_notes)
    write_json(folder.metrics_file, figures)
    return figures


def _refuse_taken_names(
    name: str, figures: Iterable[str], tables: Iterable[str], earlier_notes: Mapping[str, Note]
) -> None:
    """Raises a `GraphmechError` if an earlier measurement gave a figure or a table of the same name."""
    for earlier_name, note in earlier_notes.items():
        clashes = [figure for figure in figures if figure in note.figures]
        clashes += [table for table in tables if table in note.tables]
        if clashes:
            raise GraphmechError(
                f"the measurements {earlier_name} and {name} both give {clashes[0]}; rename it in one"
            )


def _make_note(name: str, measurement: Measurement, result: Result, tables: Sequence[str]) -> Note:
    """Returns a measurement's note. For a user's, that means running its `verdicts` and `describe`."""
    fields: dict[str, Any] = {
        "about": measurement.question,
        "reason": result.reason,
        "figures": list(result.figures),
        "tables": tables,
    }
    if name in BUILT_IN:
        return Note(**fields)

    fields["title"] = measurement.title
    fields["needs"] = measurement.needs
    fields["metrics"] = measurement.metrics
    findings = Findings(result.figures, result.tables)
    has_results = len(findings) > 0 or not result.reason
    try:
        if has_results:
            fields["verdicts"] = list(measurement.verdicts(findings))
            fields["blocks"] = list(measurement.describe(findings))
        note = Note(**fields)
        note.check_picture_names()
    except (TypeError, ValueError) as error:
        raise GraphmechError(
            f"{type(measurement).__name__} must have Metrics in `metrics`, yield Verdicts from "
            f"`verdicts`, and texts or Pictures from `describe` ({first_line(error)})"
        ) from None
    return note
