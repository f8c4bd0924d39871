"""A job's world, task and data, checked before anything is trained or written. Needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graphmech.errors import GraphmechError
from graphmech.graphs.files import read_world
from graphmech.graphs.generators import generate_world
from graphmech.graphs.world import World
from graphmech.runs.config import Config, build, validate
from graphmech.runs.files import read_json, reading, write_atomically, write_json
from graphmech.runs.folder import RunFolder
from graphmech.settings import Settings
from graphmech.tasks.source import ExampleSource
from graphmech.tasks.task import Task

_INHERITED = ("task", "graph", "data", "model", "train")


@dataclass(frozen=True)
class Setup:
    settings: Settings
    task: Task

    @property
    def source(self) -> ExampleSource:
        return ExampleSource(self.task, self.settings.data, self.settings.seed)

    @property
    def vocab_ids(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.task.vocab.words)}

    @classmethod
    def of(cls, settings: Settings, world: World) -> "Setup":
        return cls(settings, build("task", settings.task, Task, world))

    @classmethod
    def create(cls, config: Config) -> "Setup":
        settings = validate(config)
        if settings.from_run is not None:
            world = RunFolder.open(settings.from_run).world()
        elif settings.graph.file is not None:
            world = read_world(settings.graph)
        else:
            world = generate_world(settings.graph, settings.seed)
        setup = cls.of(settings, world)
        setup.source.check()
        return setup

    @classmethod
    def load(cls, folder: RunFolder) -> "Setup":
        config = folder.config()
        try:
            settings = validate(config)
        except GraphmechError as error:
            raise GraphmechError(f"{folder.path / 'config.yaml'}: {error}") from None
        setup = cls.of(settings, folder.world())
        if read_json(folder.vocab_file) != setup.vocab_ids:
            raise GraphmechError(
                f"{folder.vocab_file} does not match the run's task and world; "
                "restore the files, and the task's code, as they were for the run"
            )
        return setup

    def save(self, folder: RunFolder) -> None:
        """The world goes last: a folder that has it needs nothing from outside."""
        if self.settings.from_run is not None:
            donor = RunFolder.open(self.settings.from_run)
            with reading(donor.weights("backbone")) as path:
                write_atomically(folder.weights("backbone"), path.read_bytes())
            with reading(donor.history_file) as path:
                header, *rows = path.read_text("utf-8").splitlines(keepends=True)
            kept = [row for row in rows if row.startswith("backbone,")]
            write_atomically(folder.history_file, "".join([header, *kept]))
        write_json(folder.vocab_file, self.vocab_ids)
        write_json(folder.world_file, self.task.world.to_json(), indent=None)


def inherit(config: Config, overrides: Sequence[str]) -> Config:
    """Take from `from_run` all that made its model. Asking for something else there is an error."""
    if config.get("from_run") is None:
        return config
    donor = RunFolder.open(str(config["from_run"]))
    if not donor.weights("backbone").exists():
        raise GraphmechError(
            f"{donor.path} has no trained model; finish it with `graphmech resume {donor.path}`"
        )
    stored = donor.config()
    for override in overrides:
        key = override.lstrip("+~").partition("=")[0]
        group, *parts = key.split(".")
        if group in _INHERITED:
            asked, theirs = config[group], stored[group]
            for part in parts or (
                ["_target_"] if group == "task" else ["kind"] * (group == "graph")
            ):
                asked, theirs = (
                    side.get(part) if isinstance(side, dict) else None for side in (asked, theirs)
                )
            if asked != theirs:
                raise GraphmechError(
                    f"{override} conflicts with from_run, whose model was trained otherwise; drop it"
                )
    taken = {group: stored[group] for group in _INHERITED}
    return config | taken | {"from_run": str(Path(donor.path).resolve())}
