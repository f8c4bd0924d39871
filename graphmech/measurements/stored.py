"""What the measurements found, as files, and as the findings that reports are made from."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import pandas

from graphmech.config.section import Section
from graphmech.errors import GraphmechError, first_line
from graphmech.measurements import Findings, Metric, Scalars, Verdict, fidelity, memorization
from graphmech.measurements.blocks import Block, Link, Picture
from graphmech.measurements.catalog import BUILT_IN, OF_A_JOB
from graphmech.measurements.measurement import FILE_NAME, Measurement, Result
from graphmech.measurements.subject import Need, Subject
from graphmech.store import RunFolder, read_json, reading, write_atomically, write_json, write_table
from graphmech.store.history import History
from graphmech.tasks import Task

T = TypeVar("T")


class Note(Section, allow_inf_nan=True, ser_json_inf_nan="strings"):
    """What one measurement gave. A user's also leaves what it said, so that reports need not run it."""

    about: str = ""
    figures: tuple[str, ...] = ()
    tables: tuple[str, ...] = ()
    reason: str | None = None
    title: str = ""
    needs: tuple[Need, ...] = ("transcoders",)
    metrics: tuple[Metric, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    blocks: tuple[str | Picture, ...] = ()


class Replayed(Measurement):
    """A user's measurement, as its note has it."""

    def __init__(self, name: str, note: Note) -> None:
        self.note, self.title, self.needs = note, note.title or name, note.needs
        plain = [Metric(one, one, bounds=None, curve=self.title) for one in note.figures]
        self.metrics = note.metrics or plain
        self._pictures = [block for block in note.blocks if isinstance(block, Picture)]
        if not all(FILE_NAME.fullmatch(picture.name) for picture in self._pictures):
            raise ValueError("a picture's name may hold only letters, digits, _ and -")

    @property
    def question(self) -> str:
        return self.note.about

    def measure(self, subject: Subject) -> Result:
        raise GraphmechError(f"{self.title} was read from a folder, and has no code to run")

    def verdicts(self, found: Findings) -> Iterable[Verdict]:
        return self.note.verdicts

    def describe(self, found: Findings) -> Iterable[Block]:
        return *self.note.blocks, *(Link(f"tables/{one}.csv") for one in self.note.tables)

    def pooled_curve(self, found: Findings) -> Picture | None:
        lines = (each for each in self._pictures if each.panels[0].series[0].mark == "line")
        return next(lines, None)


class StoredFindings(Findings):
    def __init__(self, folder: RunFolder, task: Task | None = None) -> None:
        super().__init__(folder.metrics(), task=task)
        self.folder = folder
        if folder.status().state == "done":  # then its history ends with all its defined figures
            logged = History(folder.history_file).of("analysis").get(0, ())
            folder.check_metrics(self, logged, (int, float))
        with reading(folder.notes_file) as path:
            stored = read_json(path) if path.exists() else self._from_format_1()
            self.notes = {name: Note(**note) for name, note in stored.items()}
            self.measurements = {
                name: BUILT_IN.get(name) or Replayed(name, note)
                for name, note in self.notes.items()
            }

    @property
    def declared(self) -> list[Metric]:
        """The metrics of all its measurements, defined or not."""
        return [metric for taken in self.measurements.values() for metric in taken.metrics]

    def pooled_curve(self, name: str) -> Picture | None:
        is_there = name in self.notes and self.has_results(name)
        return self.measurements[name].pooled_curve(self) if is_there else None

    def _from_format_1(self) -> dict[str, Any]:
        """It kept no notes, always ran the same measurements, and left out two counts."""
        if "transcoder/fvu" in self:
            self["transcoder/examples"] = min(fidelity.EXAMPLES, self["accuracy/examples"])
        if world := self.folder.world():
            probes = sum(map(bool, world.graph.successors.values()))
            self["memorization/nodes"] = min(memorization.PROBES, probes)
        return {
            name: {}
            for name in OF_A_JOB
            if name not in ("reward", "frontier", "program", "mechanism")
        }

    def table(self, name: str) -> pandas.DataFrame:
        with reading(self.folder.table(name)) as path:
            is_noted = any(name in note.tables for note in self.notes.values())
            return pandas.read_csv(path) if is_noted or path.exists() else pandas.DataFrame()

    def record(self, file: str, kind: Callable[..., T]) -> T:
        with reading(self.folder.path / file) as path:
            return kind(**read_json(path))

    @cached_property
    def _history(self) -> pandas.DataFrame:
        return self.folder.history().frame().query("stage != 'analysis'")

    def curve(self, name: str) -> pandas.DataFrame:
        return self._history[self._history.metric == name]

    def has_results(self, name: str) -> bool:
        """False where a need of that measurement was not met, or a limit was passed."""
        note = self.notes[name]
        return not note.reason or any(one in self for one in note.figures)


def write_results(
    folder: RunFolder, measurements: Mapping[str, Measurement], results: Mapping[str, Result]
) -> Scalars:
    metrics: Scalars = {}
    notes: dict[str, Note] = {}
    for name, result in results.items():
        tables = {table: rows for table, rows in result.tables.items() if rows}
        for other, note in notes.items():
            for shared in {*note.figures} & {*result.figures} | {*note.tables} & {*tables}:
                raise GraphmechError(
                    f"the measurements {other} and {name} both give {shared}; rename it in one"
                )
        notes[name] = _note(name, measurements[name], result, list(tables))
        metrics |= result.figures
        for table, rows in tables.items():
            write_table(folder.table(table), rows)
        for path, record in result.files.items():
            if isinstance(record, str):
                write_atomically(folder.path / path, record)
            else:
                write_json(folder.path / path, record, indent=None)
    texts = {name: note.model_dump_json(exclude_unset=True) for name, note in notes.items()}
    write_json(folder.notes_file, {name: json.loads(text) for name, text in texts.items()})
    write_json(folder.metrics_file, metrics)
    return metrics


def _note(name: str, measurement: Measurement, result: Result, tables: Sequence[str]) -> Note:
    said: dict[str, Any] = {"about": measurement.question, "reason": result.reason}
    said |= {"figures": list(result.figures), "tables": tables}
    if name in BUILT_IN:
        return Note(**said)
    said |= {key: getattr(measurement, key) for key in ("title", "needs", "metrics")}
    try:
        if (found := Findings(result.figures, result.tables)) or not result.reason:
            said["verdicts"] = list(measurement.verdicts(found))
            said["blocks"] = list(measurement.describe(found))
        return Replayed(name, Note(**said)).note
    except (TypeError, ValueError) as error:
        raise GraphmechError(
            f"{type(measurement).__name__} must have Metrics in `metrics`, yield Verdicts from "
            f"`verdicts`, and texts or Pictures from `describe` ({first_line(error)})"
        ) from None
