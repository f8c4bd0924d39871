"""A run folder, loaded."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy
import pandas

from graphmech.api.inspector import Inspector
from graphmech.api.loops import looped
from graphmech.errors import GraphmechError
from graphmech.measurements import Scalars, under
from graphmech.measurements.cards import CARDS_FILE, Card
from graphmech.models.devices import Device, checked_device
from graphmech.rules.record import PROGRAM_FILE, Record
from graphmech.store import RunFolder, read_json, reading
from graphmech.store.reuse import stored_program
from graphmech.store.weights import load_backbone, load_snapshot, load_transcoder
from graphmech.tasks import Example
from graphmech.training.trained_on import Mask, TrainedOn, may_be_sampled_for_training, trained_on


class Run(Inspector):
    """It takes from its folder whatever the job has worked out already."""

    def __init__(
        self,
        path: str | Path,
        device: Device = None,
        step: int | None = None,
        loops: int | None = None,
    ) -> None:
        self.folder, self.step = RunFolder.open(path), step
        self.path, setup, device = self.folder.path, self.folder.setup(), checked_device(device)
        self.name = self.folder.name
        self._has_other_loops = loops is not None and loops != setup.settings.model.loops
        # The transcoders, like all the stored results, are those of the last step and of its depth.
        self._is_as_stored = step is None and not self._has_other_loops
        folder = self.folder
        model = load_backbone(folder, setup) if step is None else load_snapshot(folder, setup, step)
        if loops is not None:
            setup, model = looped(setup, model, loops)
        trained = load_transcoder(folder, setup) if self._is_as_stored else None
        super().__init__(setup, model.to(device), trained and trained.to(device))
        self._trained_on: dict[bool, TrainedOn] = {}
        """By whether the sampled examples are among them."""

    def __repr__(self) -> str:
        return f"<Run {self.path}: {type(self.task.plain).__name__}, {self.status['state']}>"

    def __fspath__(self) -> str:
        if self._has_other_loops:  # whatever reads the folder would run the stored loops
            loops = self.settings.model.loops
            raise GraphmechError(
                f"this run was opened with loops={loops}, which its folder does not have; give "
                f"run.path in its place, and 'model.loops={loops}' to evaluate or timeline"
            )
        return str(self.path)

    def _was_trained_on(self, examples: Sequence[Example]) -> Mask:
        marks = numpy.array([example.mark for example in examples], numpy.uint64)
        with_samples = bool(may_be_sampled_for_training(marks).any())
        if with_samples not in self._trained_on:
            self._trained_on[with_samples] = trained_on(self.folder, with_samples)
        return self._trained_on[with_samples].holds(marks)

    @property
    def config(self) -> dict[str, Any]:
        return self.folder.config()

    @property
    def status(self) -> dict[str, Any]:
        return self.folder.status().model_dump()

    @property
    def metrics(self) -> Scalars:
        return self.folder.metrics() if self._is_as_stored else {}

    @property
    def snapshots(self) -> list[int]:
        """The steps that `load_run` can open."""
        return self.folder.snapshot_steps()

    @property
    def history(self) -> pandas.DataFrame:
        return self.folder.history().frame()

    @cached_property
    def cards(self) -> list[list[Card | None]]:
        if not self._is_as_stored or not (self.path / CARDS_FILE).exists():
            return super().cards
        with reading(self.path / CARDS_FILE) as path:
            return [[card and Card(**card) for card in layer] for layer in read_json(path)]

    @cached_property
    def _program(self) -> Record | None:
        return self.stored_record() or self._tested(
            None if self._has_other_loops else stored_program(self.folder)
        )

    def stored_record(self) -> Record | None:
        """Returns the program that the job found, confirmed or not."""
        if self.metrics.get("program/rules") is None:  # format 3 has a program, but no rules
            return None
        with reading(self.path / PROGRAM_FILE) as path:
            record = Record.read(**read_json(path))
            return record.checked(self.task, self.settings.model).beside(
                under("program/", self.metrics)
            )


def load_run(
    path: str | Path, device: Device = None, step: int | None = None, loops: int | None = None
) -> Run:
    """Open a run folder, on the CPU unless `device` names a GPU. A run that is still training opens too.

    `step` opens the snapshot of that step, and `loops` runs a looped model for so many loops.
    """
    return Run(path, device, step, loops)
