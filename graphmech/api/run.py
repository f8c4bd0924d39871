"""A run folder, loaded."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas

from graphmech.api.inspector import Inspector
from graphmech.measurements import Scalars
from graphmech.measurements.cards import CARDS_FILE, Card
from graphmech.models.devices import Device, checked_device
from graphmech.programs.record import PROGRAM_FILE, Record
from graphmech.store import RunFolder, read_json, reading
from graphmech.store.reuse import stored_program
from graphmech.store.weights import load_backbone, load_snapshot, load_transcoder


class Run(Inspector):
    """It takes from its folder whatever the job has worked out already."""

    def __init__(self, path: str | Path, device: Device = None, step: int | None = None) -> None:
        self.folder, self.step = RunFolder.open(path), step
        self.path, setup, device = self.folder.path, self.folder.setup(), checked_device(device)
        self.name = self.folder.name
        if step is None:
            model, trained = load_backbone(self.folder, setup), load_transcoder(self.folder, setup)
        else:  # the transcoders, like all the stored results, are those of the last step
            model, trained = load_snapshot(self.folder, setup, step), None
        super().__init__(setup, model.to(device), trained and trained.to(device))

    def __repr__(self) -> str:
        return f"<Run {self.path}: {type(self.task.plain).__name__}, {self.status['state']}>"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def config(self) -> dict[str, Any]:
        return self.folder.config()

    @property
    def status(self) -> dict[str, Any]:
        return self.folder.status().model_dump()

    @property
    def metrics(self) -> Scalars:
        return self.folder.metrics() if self.step is None else {}

    @property
    def snapshots(self) -> list[int]:
        """The steps that `load_run` can open."""
        return self.folder.snapshot_steps()

    @property
    def history(self) -> pandas.DataFrame:
        return self.folder.history().frame()

    @cached_property
    def cards(self) -> list[list[Card | None]]:
        if self.step is not None or not (self.path / CARDS_FILE).exists():
            return super().cards
        with reading(self.path / CARDS_FILE) as path:
            return [[card and Card(**card) for card in layer] for layer in read_json(path)]

    @cached_property
    def _program(self) -> Record | None:
        if self.metrics.get("program/confirmed") is None:
            return self._tested(stored_program(self.folder))
        model = self.settings.model
        with reading(self.path / PROGRAM_FILE) as path:
            record = Record(**read_json(path))
            return record.checked(self.task.layout.all_roles, model.depth, model.heads)


def load_run(path: str | Path, device: Device = None, step: int | None = None) -> Run:
    """Open a run folder, on the CPU unless `device` names a GPU. A run that is still training opens too.

    `step` opens the snapshot of that step.
    """
    return Run(path, device, step)
