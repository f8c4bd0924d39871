"""Builds the task and the datasets that a job's settings describe.

`Setup.of(settings)` is the way in, and `Setup.source` then supplies the examples. None of it needs torch.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from graphmech.config.format import FormatSettings
from graphmech.config.graph import NamedNodes
from graphmech.config.settings import Settings
from graphmech.config.targets import build
from graphmech.graphs.sources import GraphSource, make_source
from graphmech.tasks.example import NO_HASHES, Hashes
from graphmech.tasks.example_files import ExampleFile
from graphmech.tasks.formatted import Formatted
from graphmech.tasks.pools import FILE_KEYS, Pools, file_pools, without_leaks, world_pools
from graphmech.tasks.scratchpad import make_scratchpad_task
from graphmech.tasks.source import ExampleSource
from graphmech.tasks.task import Task


def make_task(settings: Settings, graphs: GraphSource) -> Task:
    """Returns the configured task, with the format, scratchpad and latent thoughts that are set."""
    arguments = dict(settings.task)
    scratchpad_kind = arguments.pop("scratchpad", None)
    task: Task = build("task", arguments, Task, graphs)
    if scratchpad_kind:
        task = make_scratchpad_task(task, settings.format, scratchpad_kind)
    elif settings.format != FormatSettings():
        task = Formatted(task, settings.format)
    task.layout.max_tokens = settings.model.context
    if settings.model.thoughts is not None:
        task.layout.add_thoughts(settings.model.thoughts)
    return task


def data_files(settings: Settings) -> dict[str, Path]:
    """Returns the paths of `data.train_file` and `data.test_file` by key, for those that are set."""
    paths = {key: getattr(settings.data, key) for key in FILE_KEYS}
    return {key: Path(path).expanduser() for key, path in paths.items() if path}


def describes_training(settings: Settings) -> bool:
    """Returns whether the run trains its model or, for an import, says how the model was trained."""
    return settings.origin.trains or settings.origin.kind == "imported"


def was_looped(settings: Settings, trainings: Iterable[Settings | None]) -> bool:
    """Returns whether the model repeats its layers in loops, in this run or in any that trained it."""
    return any(run.model.loops > 1 for run in (settings, *trainings) if run)


@dataclass(frozen=True)
class Setup:
    """A job's settings, with the task and the data that they describe."""

    settings: Settings
    task: Task
    files: Mapping[str, ExampleFile] = field(default_factory=dict)
    """The contents of the data files, under the keys of `FILE_KEYS`."""
    seen: Hashes = field(default_factory=NO_HASHES.copy)
    """The hashes of the examples that earlier runs trained the model on. It is never tested on those."""
    earlier_trainings: tuple[Settings | None, ...] = ()
    """The settings of each run that trained the model before this one, or None where they are lost."""

    @classmethod
    def of(
        cls,
        settings: Settings,
        graphs: GraphSource | None = None,
        kept: Mapping[str, ExampleFile] = {},
    ) -> "Setup":
        """Returns the setup for these settings.

        A run folder keeps its graph source and its data files. Pass those as `graphs` and `kept`, and
        they are not generated or read again.
        """
        graphs = graphs or make_source(settings.graph, settings.origin.world_seed)
        task = make_task(settings, graphs)
        files = {
            key: kept.get(key) or ExampleFile.read(task, path)
            for key, path in data_files(settings).items()
        }
        return cls(settings, task, files)

    @property
    def trainings(self) -> tuple[Settings | None, ...]:
        """The settings of every run that trained the model, with the latest first.

        Ask these what the model was trained on, since an evaluation's settings say only what it tests.
        """
        if describes_training(self.settings):
            return (self.settings, *self.earlier_trainings)
        return self.earlier_trainings

    @cached_property
    def source(self) -> ExampleSource:
        """The supply of examples for training, validation and test."""
        settings = self.settings
        return ExampleSource(self.task, settings.data, settings.seed, self._pools(), self.seen)

    def _pools(self) -> Pools:
        """Returns a finite dataset for each split whose examples are not sampled."""
        settings = self.settings
        # `NamedNodes` is a list of labels with no edges, so it has no graphs to sample.
        can_sample = not isinstance(settings.graph, NamedNodes)

        pools: Pools = {}
        if not settings.format.lists_edges and "train_file" not in self.files:
            pools = world_pools(self.task)
        if self.files:
            must_train = settings.origin.trains and not can_sample
            edge_order = settings.data.file_order
            pools |= file_pools(self.task, self.files, self.seen, edge_order, must_train)
        pools = without_leaks(pools, self.seen)

        if not can_sample and "train" not in pools:
            # The model is not trained here, but its transcoders are. They must not see the test split.
            pools["train"] = pools["val"]
        return pools
