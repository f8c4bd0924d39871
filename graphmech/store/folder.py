"""The run folder: where each file lies, who may write there, and how far the run has got."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import safetensors.numpy
import yaml
from filelock import FileLock, Timeout

from graphmech.config.section import Section
from graphmech.config.settings import Config, Settings, Stage, validate
from graphmech.config.targets import distrust
from graphmech.errors import GraphmechError
from graphmech.graphs.world import World
from graphmech.store.files import read_json, reading, write_atomically, write_json
from graphmech.store.formats import stamped, unstamped
from graphmech.store.history import History
from graphmech.tasks.example import NO_MARKS, Marks
from graphmech.tasks.example_files import ExampleFile
from graphmech.tasks.setup import Setup, data_files, describes_training


class Status(Section):
    state: Literal["running", "interrupted", "failed", "done"] = "interrupted"
    stage: Stage | Literal["analysis"] = "backbone"
    error: str | None = None
    seconds: dict[str, float] = {}  # noqa: RUF012 (pydantic copies it)
    skipped: tuple[Stage, ...] = ()
    """The stages that no chosen measurement needed."""
    wandb_id: str | None = None


def has_content(path: Path) -> bool:
    """Anything but hidden files and the log that Hydra may have put there."""
    return any(not one.name.startswith(".") and one.suffix != ".log" for one in path.glob("*"))


def as_path(given: str | os.PathLike[str]) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise GraphmechError(f"{given!r:.60} is no path; give a folder's name or a Run")
    return Path(given).expanduser()


def _digest(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.report_file = path, path / "report.html"
        self.world_file, self.vocab_file = path / "world.json", path / "vocab.json"
        self.history_file, self.metrics_file = path / "history.csv", path / "metrics.json"
        self.notes_file = path / "measurements.json"
        self.prompts_file = path / "prompts.txt"
        """The test examples of an evaluation on given prompts."""
        self.curriculum_file = path / "curriculum.json"
        """The batches at which a curriculum by mastery grew."""
        self.initial_weights = self.weights("initial")
        """Those of `init_from`."""
        self.parent_copy = path / "parent"
        """The `defining_files` of the run that the model came from, and its own `parent_copy`."""

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        folder = cls(as_path(path))
        if not folder.exists():
            folder.refuse_if_unfinished()
            problem = "holds no config.yaml" if folder.path.is_dir() else "is not a folder"
            raise GraphmechError(f"{path} {problem}; give the folder of one run")
        return folder

    @property
    def sweep_path(self) -> Path | None:
        parent = self.path.resolve().parent
        return parent if (parent / "sweep.json").exists() else None

    @property
    def name(self) -> str:
        return "/".join(self.path.resolve().parts[-2 if self.sweep_path else -1 :])

    def exists(self) -> bool:
        return (self.path / "config.yaml").is_file()

    def weights(self, stage: str) -> Path:
        """A finished stage's result."""
        return self.path / "checkpoints" / f"{stage}.safetensors"

    def weights_digest(self) -> str | None:
        """Equal for runs that hold the same model. None until the backbone is trained."""
        return _digest(self.weights("backbone"))

    def checkpoint(self, stage: str) -> Path:
        """An unfinished stage's whole training state."""
        return self.path / "checkpoints" / f"{stage}.ckpt"

    def snapshot(self, step: int) -> Path:
        return self.path / "snapshots" / f"{step}.safetensors"

    def snapshot_steps(self) -> list[int]:
        stems = (file.stem for file in self.path.glob("snapshots/*.safetensors"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def table(self, name: str) -> Path:
        return self.path / "tables" / f"{name}.csv"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock when its process dies, however it dies."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0.5)  # `status` holds it for an instant to look
        except Timeout:
            raise GraphmechError(
                f"another process is writing {self.path}; wait for it, or choose another out="
            ) from None
        except OSError as error:
            raise GraphmechError(
                f"cannot write in {self.path}: {error.strerror}; choose another folder"
            ) from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def claimed(self, command: str) -> Iterator[None]:
        """For a command that has no `resume`: if it is cut short, it may be run here again."""
        marker = self.path / ".unfinished"
        with self.locked():
            self.refuse_if_used(command)
            write_atomically(marker, command)
            yield
            marker.unlink()

    def refuse_if_used(self, command: str | None = None) -> None:
        marker = self.path / ".unfinished"
        if marker.exists() and marker.read_text("utf-8") == command:
            return
        self.refuse_if_unfinished()
        if has_content(self.path):
            raise GraphmechError(
                f"{self.path} already holds files, and nothing is overwritten; "
                f"choose another out=, or finish a run there with `graphmech resume {self.path}`"
            )

    def refuse_if_unfinished(self) -> None:
        if (marker := self.path / ".unfinished").exists() and has_content(self.path):
            raise GraphmechError(
                f"{self.path} was left unfinished by `graphmech {marker.read_text('utf-8')}`; "
                "run that command again as it was, or choose another folder"
            )

    def write_config(self, config: Config) -> None:
        text = yaml.safe_dump(stamped(config), sort_keys=False, allow_unicode=True)
        write_atomically(self.path / "config.yaml", text)

    def config(self) -> Config:
        distrust(self.sweep_path or self.path)
        with reading(self.path / "config.yaml") as path:
            return unstamped(yaml.safe_load(path.read_text("utf-8")), self.path)

    def settings(self) -> Settings:
        config = self.config()
        try:
            return validate(config)
        except GraphmechError as error:
            raise GraphmechError(f"{self.path / 'config.yaml'}: {error}") from None

    def format_version(self) -> int:
        with reading(self.path / "config.yaml") as path:
            return yaml.safe_load(path.read_text("utf-8"))["format_version"]

    def defining_files(self) -> list[Path]:
        """The files from which the run's examples, and so its training batches, can be made again."""
        files = [self.path / "config.yaml", self.world_file, self.vocab_file]
        if self.curriculum_file.exists():
            files.append(self.curriculum_file)
        return files + sorted(self.path.glob("data/*.safetensors"))

    def lineage(self) -> list["RunFolder"]:
        """This run, the run that its model came from, and so on, as far back as they can be found."""
        runs = [self]
        while parent := runs[-1]._parent():
            if any(parent.path.samefile(run.path) for run in runs):
                break  # a run has been moved to where its parent was
            runs.append(parent)
        return runs

    def _parent(self) -> "RunFolder | None":
        """The copy of the parent or else, as before format 5, the parent where it was."""
        if self.parent_copy.exists():
            return RunFolder(self.parent_copy)
        settings = self.settings()
        if settings.origin.run is None:
            return None
        parent = RunFolder(Path(settings.origin.run))
        step = settings.evaluates.step if settings.evaluates else None
        theirs = parent.weights("backbone") if step is None else parent.snapshot(step)
        ours = self.initial_weights if settings.origin.trains else self.weights("backbone")
        digest = _digest(theirs)
        if digest is None or digest != _digest(ours):
            return None  # it is gone, or another run has taken its place
        try:
            parent.settings()
        except GraphmechError:
            return None  # damage over there must not keep this run from opening
        return parent

    def trainings(self) -> tuple[Settings | None, ...]:
        """The settings of every run that trained this model, latest first. None is one that is lost."""
        lineage = [run.settings() for run in self.lineage()]
        trainings = tuple(filter(describes_training, lineage))
        is_whole = lineage[-1].origin.run is None
        return trainings if is_whole else (*trainings, None)

    def write_setup(self, setup: Setup) -> None:
        """The world goes last: a folder that has it needs nothing from outside."""
        task = setup.task
        write_json(self.vocab_file, task.vocab.ids)
        for key, file in setup.files.items():
            write_atomically(self._data_file(key), safetensors.numpy.save(vars(file)))
        if setup.settings.origin.kind != "trained":
            write_atomically(self._data_file("seen"), safetensors.numpy.save({"marks": setup.seen}))
        write_json(self.world_file, task.world.to_json() if task.has_world else None, indent=None)

    def setup(self) -> Setup:
        settings = self.settings()
        setup = Setup.of(settings, self.world(), self.kept_examples(data_files(settings)))
        if read_json(self.vocab_file) != setup.task.vocab.ids:
            raise GraphmechError(
                f"{self.vocab_file} does not match the run's task and world; "
                "restore the files, and the task's code, as they were for the run"
            )
        if settings.origin.kind == "trained":
            return setup
        trainings = self.trainings()
        earlier = trainings[1:] if describes_training(settings) else trainings
        return replace(setup, seen=self._seen(), earlier_trainings=earlier)

    def _seen(self) -> Marks:
        """What the model was trained on before this run. Before format 5 an empty list had no file."""
        with reading(self._data_file("seen")) as path:
            if not path.exists() and self.format_version() < 5:
                return NO_MARKS
            return safetensors.numpy.load_file(path)["marks"]

    def _data_file(self, key: str) -> Path:
        return self.path / "data" / f"{key}.safetensors"

    def kept_examples(self, keys: Iterable[str]) -> dict[str, ExampleFile]:
        """What the data files held, so that the run no longer needs them."""
        kept = {}
        for key in keys:
            with reading(self._data_file(key)) as path:
                arrays = safetensors.numpy.load_file(path)
                # Format 3 parted a file by the digit that parts sampled graphs.
                kept[key] = ExampleFile(**{"tenths": arrays["marks"] % 10} | arrays)
        return kept

    def world(self) -> World | None:
        """None for a run on fresh graphs."""
        with reading(self.world_file) as path:
            return None if (record := read_json(path)) is None else World.from_json(record)

    def metrics(self) -> dict[str, float | None]:
        """Empty until the analysis has run."""
        if not self.metrics_file.exists() and self._stored_status().state != "done":
            return {}
        with reading(self.metrics_file) as path:
            metrics = dict(read_json(path))
        promised = []
        if self.notes_file.exists() and self._stored_status().state == "done":
            with reading(self.notes_file) as path:
                promised = [name for note in read_json(path).values() for name in note["figures"]]
        self.check_metrics(metrics, promised, (int, float, type(None)))
        return metrics

    def check_metrics(
        self, metrics: Mapping[str, Any], promised: Iterable[str], kinds: tuple[type, ...]
    ) -> None:
        faults = [f"lacks {name}" for name in promised if name not in metrics]
        wrong = (name for name, value in metrics.items() if type(value) not in kinds)
        faults += [f"has no number for {name}" for name in wrong]
        if faults:
            raise GraphmechError(
                f"{self.metrics_file} {faults[0]}; restore it, or delete it and run "
                f"`graphmech resume {self.path}`"
            )

    def history(self) -> History:
        """A finished run's ends with its test figures, so a loss of whole rows shows too."""
        history = History(self.history_file)
        if self._stored_status().state == "done":
            defined = sum(value is not None for value in self.metrics().values())
            history.check(len(history.of("analysis").get(0, ())) >= defined)
        return history

    def _stored_status(self) -> Status:
        with reading(self.path / "status.json") as path:
            return Status(**read_json(path)) if path.exists() else self._status_from_files()

    def _status_from_files(self) -> Status:
        """So that, with status.json lost, another lost file is not taken for one still to come."""
        if not self.metrics_file.exists():
            return Status(stage="transcoder" if self.weights("transcoder").exists() else "backbone")
        history = History(self.history_file)
        skipped = history.of("analysis") and not history.of("transcoder")
        return Status(stage="analysis", skipped=("transcoder",) if skipped else ())

    def status(self) -> Status:
        """A run that says "running" while nobody holds its lock was killed."""
        status = self._stored_status()
        if status.state == "running":
            with suppress(OSError), FileLock(self.path / ".lock", timeout=0):
                return status.model_copy(update={"state": "interrupted"})
        return status

    def set_status(self, **changes: Any) -> None:
        status = Status(**dict(self._stored_status()) | changes)
        write_json(self.path / "status.json", status.model_dump())
