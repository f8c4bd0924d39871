"""A job's settings with the task that they describe. It needs no torch."""

from dataclasses import dataclass
from functools import cached_property

from graphmech.config.settings import Settings
from graphmech.config.targets import build
from graphmech.graphs.sources import GraphSource, make_source
from graphmech.tasks.source import ExampleSource
from graphmech.tasks.task import Task


@dataclass(frozen=True)
class Setup:
    settings: Settings
    task: Task

    @classmethod
    def of(cls, settings: Settings, graphs: GraphSource | None = None) -> "Setup":
        """Without `graphs`, they are generated or read as the settings say."""
        graphs = graphs or make_source(settings.graph, settings.origin.world_seed)
        return cls(settings, build("task", settings.task, Task, graphs))

    @cached_property
    def source(self) -> ExampleSource:
        return ExampleSource(self.task, self.settings.data, self.settings.seed)
