"""A job's settings with the task and the examples that they describe. It needs no torch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from graphmech.config.format import FormatSettings
from graphmech.config.graph import NamedNodes
from graphmech.config.settings import Settings
from graphmech.config.targets import build
from graphmech.graphs.sources import GraphSource, make_source
from graphmech.tasks.example import NO_MARKS, Marks
from graphmech.tasks.example_files import ExampleFile
from graphmech.tasks.formatted import Formatted
from graphmech.tasks.pools import FILE_KEYS, file_pools, kept_apart, world_pools
from graphmech.tasks.scratchpad import with_a_scratchpad
from graphmech.tasks.source import ExampleSource
from graphmech.tasks.task import Task


def make_task(settings: Settings, graphs: GraphSource) -> Task:
    arguments = dict(settings.task)
    scratchpad = arguments.pop("scratchpad", None)
    task: Task = build("task", arguments, Task, graphs)
    if scratchpad:
        task = with_a_scratchpad(task, settings.format, scratchpad)
    elif settings.format != FormatSettings():
        task = Formatted(task, settings.format)
    task.layout.most_tokens = settings.model.context
    if settings.model.thoughts is not None:
        task.layout.add_thoughts(settings.model.thoughts)
    return task


def data_files(settings: Settings) -> dict[str, Path]:
    paths = {key: getattr(settings.data, key) for key in FILE_KEYS}
    return {key: Path(path).expanduser() for key, path in paths.items() if path}


def describes_training(settings: Settings) -> bool:
    """Whether the run trains its model or, for an import, says how the model was trained."""
    return settings.origin.trains or settings.origin.kind == "imported"


def was_looped(settings: Settings, trainings: Iterable[Settings | None]) -> bool:
    """Whether the model shares layers between loops, even if this run gives it only one loop."""
    return any(run.model.loops > 1 for run in (settings, *trainings) if run)


@dataclass(frozen=True)
class Setup:
    settings: Settings
    task: Task
    files: Mapping[str, ExampleFile] = field(default_factory=dict)
    seen: Marks = field(default_factory=NO_MARKS.copy)
    """What the model was trained on before this run, and so is never measured on."""
    earlier_trainings: tuple[Settings | None, ...] = ()
    """The settings of each run that trained the model before this one. None is one that is lost."""

    @property
    def trainings(self) -> tuple[Settings | None, ...]:
        """The settings of every run that trained the model, with the latest first.

        Ask these what the model was trained on, since an evaluation's settings say only what it tests.
        """
        if describes_training(self.settings):
            return (self.settings, *self.earlier_trainings)
        return self.earlier_trainings

    @classmethod
    def of(
        cls,
        settings: Settings,
        graphs: GraphSource | None = None,
        kept: Mapping[str, ExampleFile] = {},
    ) -> "Setup":
        """What `graphs` and `kept` leave out is generated or read as the settings say."""
        graphs = graphs or make_source(settings.graph, settings.origin.world_seed)
        task, paths = make_task(settings, graphs), data_files(settings)
        files = {key: kept.get(key) or ExampleFile.read(task, path) for key, path in paths.items()}
        return cls(settings, task, files)

    @cached_property
    def source(self) -> ExampleSource:
        settings, pools = self.settings, {}
        can_sample = not isinstance(settings.graph, NamedNodes)
        if not settings.format.lists_edges and "train_file" not in self.files:
            pools = world_pools(self.task)
        if self.files:
            must_train = settings.origin.trains and not can_sample
            order = settings.data.file_order
            pools |= file_pools(self.task, self.files, self.seen, order, must_train)
        pools = kept_apart(pools, self.seen)
        if not can_sample:
            pools.setdefault("train", pools["val"])  # for transcoders, which the test never fits
        return ExampleSource(self.task, settings.data, settings.seed, pools, self.seen)
