"""Opens a run folder as a `Run`.

`Run` gets its questions from `Inspector`. It adds what only the folder can tell: the stored metrics and
history, the results that the job has already computed, and which examples the model was trained on.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy
import pandas

from graphmech.api.inspector import CardsByLayer, Inspector
from graphmech.api.loops import change_loops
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
    """A trained model with its task and its run folder. Get one from `load_run`, `load_demo` or `run_job`.

        run = graphmech.load_demo()
        run.answer("4 5 | 4 2 | 5 7 S 4 E 7")

    - To run the model: `answer`, `predict` and `activations`. `prompts` gives some to try.
    - To explain one prediction: `explain` by activation patching, or `trace` by an attribution graph.
    - To test a hypothesis over many prompts: `pairs`, `patch`, `ablate` and `mechanism`.
    - To get the model's algorithm, or to test your own theory of it: `program` and `check`.
    - To see what the job stored: `metrics`, `history`, `config`, `status` and `snapshots`.

    Attributes:
        path: The run folder. A function that takes a run's path also takes the `Run`.
        model: The transformer, as a torch module.
        transcoder: The trained transcoders or, if there are none, the MLPs' own neurons.
        task: The task, with its `.vocab`.
        world: The graph that all prompts are drawn from, or None if each prompt has a fresh one.
        settings: The run's config, as typed values.

    Layers, heads and positions count from 0. Bad input raises `GraphmechError`.
    """

    def __init__(
        self,
        path: str | Path,
        device: Device = None,
        step: int | None = None,
        loops: int | None = None,
    ) -> None:
        """Loads the run. `load_run` is the public name for this, and explains the arguments."""
        self.folder = RunFolder.open(path)
        self.path = self.folder.path
        self.name = self.folder.name
        self.step = step
        setup = self.folder.setup()
        device = checked_device(device)

        self._has_other_loops = loops is not None and loops != setup.settings.model.loops
        # The stored transcoders and results are those of the last step, at the folder's own loops.
        self._stored_results_apply = step is None and not self._has_other_loops

        folder = self.folder
        model = load_backbone(folder, setup) if step is None else load_snapshot(folder, setup, step)
        if loops is not None:
            setup, model = change_loops(setup, model, loops)

        transcoder = load_transcoder(folder, setup) if self._stored_results_apply else None
        if transcoder is not None:
            transcoder = transcoder.to(device)
        super().__init__(setup, model.to(device), transcoder)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {type(self.task.plain).__name__}, {self.status['state']}>"

    def __fspath__(self) -> str:
        """Returns the folder's path. Raises if whatever reads that would get another model than this."""
        if self._has_other_loops:
            loops = self.settings.model.loops
            raise GraphmechError(
                f"this run was opened with loops={loops}, which its folder does not have; give "
                f"run.path in its place, and 'model.loops={loops}' to evaluate or timeline"
            )
        if self.step is not None:
            raise GraphmechError(
                f"this run was opened with step={self.step}, but its folder stands for the last "
                f"step; give run.path in its place, and step={self.step} to evaluate or load_run"
            )
        return str(self.path)

    @property
    def config(self) -> dict[str, Any]:
        """Returns the folder's `config.yaml`, as nested dicts."""
        return self.folder.config()

    @property
    def status(self) -> dict[str, Any]:
        """Returns the folder's `status.json`, whose "state" says whether the job is done."""
        return self.folder.status().model_dump()

    @property
    def metrics(self) -> Scalars:
        """Returns the job's metrics by name, such as "accuracy/task". See `docs/metrics.md`.

        A run that was opened at a snapshot, or with other loops, has none.
        """
        return self.folder.metrics() if self._stored_results_apply else {}

    @property
    def snapshots(self) -> list[int]:
        """Returns the training steps whose weights were kept, for `load_run(path, step=...)`."""
        return self.folder.snapshot_steps()

    @property
    def history(self) -> pandas.DataFrame:
        """Returns the training curves, with the columns `stage`, `step`, `metric` and `value`."""
        return self.folder.history().frame()

    @cached_property
    def cards(self) -> CardsByLayer:
        """Returns every feature's dashboard, as `cards[layer][feature]`. See `card`.

        They are read from the folder if the job stored them, and are computed otherwise.
        """
        cards_file = self.path / CARDS_FILE
        if not self._stored_results_apply or not cards_file.exists():
            return super().cards
        with reading(cards_file) as path:
            cards = [
                [None if fields is None else Card(**fields) for fields in layer]
                for layer in read_json(path)
            ]
        # Earlier releases did not check a label against the examples that are shown with it.
        has_unchecked_labels = any(card and card.cases is None for layer in cards for card in layer)
        return super().cards if has_unchecked_labels else cards

    def stored_record(self) -> Record | None:
        """Returns the program that the job found, confirmed or not, or None if it stored no rules."""
        # The metric decides, since a folder of format 3 has a `program.json` that holds no rules.
        if self.metrics.get("program/rules") is None:
            return None
        with reading(self.path / PROGRAM_FILE) as path:
            record = Record.read(**read_json(path))
            # These raise if the rules do not fit this model, or are not those that the metrics describe.
            record.checked_against_task(self.task, self.settings.model)
            record.checked_against_metrics(under("program/", self.metrics))
        return record

    @cached_property
    def _program_record(self) -> Record | None:
        """Returns the job's program or, failing that, tests an inherited one or fits a new one."""
        record = self.stored_record()
        if record is not None:
            return record
        # This job measured no program. But if `evaluate` wrote the folder, it holds a copy of the parent
        # run's program, which `stored_program` reads. That has yet to be tested on this run's prompts.
        inherited = None if self._has_other_loops else stored_program(self.folder)
        return self._measure_program(inherited)

    def _was_trained_on(self, examples: Sequence[Example]) -> Mask:
        """Returns, for each example, whether its hash is among those that the model was trained on."""
        hashes = numpy.array([example.split_hash for example in examples], numpy.uint64)
        # Training examples come from the user's files, or are sampled. To know the sampled ones, all
        # batches must be drawn again, which is slow. If no hash could be among them, the files suffice.
        if may_be_sampled_for_training(hashes).any():
            return self._whole_training_set.holds(hashes)
        return self._training_set_from_files.holds(hashes)

    @cached_property
    def _whole_training_set(self) -> TrainedOn:
        return trained_on(self.folder, with_samples=True)

    @cached_property
    def _training_set_from_files(self) -> TrainedOn:
        return trained_on(self.folder, with_samples=False)


def load_run(
    path: str | Path, device: Device = None, step: int | None = None, loops: int | None = None
) -> Run:
    """Opens a run folder. A run that is still training, or was cut short, opens at its last checkpoint.

    Args:
        path: The folder that a job wrote.
        device: Where the model runs, such as "cuda". The default is the CPU.
        step: One of `run.snapshots`, to open the weights of that training step.
        loops: For a looped model, how many loops to run in place of the folder's own number.

    With `step` or other `loops`, the run has no stored metrics, and is traced through its own neurons.
    """
    return Run(path, device, step, loops)
