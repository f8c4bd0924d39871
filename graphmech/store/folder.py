"""The run folder: where each file lies, who may write there, and how far the run has got.

config.yaml         the whole config, stamped with its format
status.json         the run's state and stage
world.json          the graph from which the examples are drawn, or null for fresh graphs
vocab.json          each token's id
data/               the examples of the user's data files, and hashes of those trained on earlier
checkpoints/        each finished stage's weights, and an unfinished stage's training state
snapshots/          the backbone's weights at chosen steps
history.csv         every metric that was logged
metrics.json        the final metrics
measurements.json   what each measurement produced, including the names of its metrics
tables/             the measurements' tables
parent/             a copy of the config and data of the run whose model this run took
"""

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
from graphmech.store.formats import add_stamp, read_stamped
from graphmech.store.history import History
from graphmech.tasks.example import NO_HASHES, Hashes
from graphmech.tasks.example_files import ExampleFile
from graphmech.tasks.setup import Setup, data_files, describes_training

SWEEP_PLAN_NAME = "sweep.json"
_LOCK_TIMEOUT_SECONDS = 0.5
"""A writer waits this long, since `RunFolder.status` holds the lock for an instant to test it."""


class Status(Section):
    """The content of status.json."""

    state: Literal["running", "interrupted", "failed", "done"] = "interrupted"
    stage: Stage | Literal["analysis"] = "backbone"
    error: str | None = None
    seconds: dict[str, float] = {}  # noqa: RUF012 (pydantic copies it)
    skipped: tuple[Stage, ...] = ()
    """The stages that no chosen measurement needed."""
    wandb_id: str | None = None


def as_path(path: str | os.PathLike[str]) -> Path:
    """Returns a user's argument as a path with `~` expanded, or raises if it is of another type."""
    if not isinstance(path, str | os.PathLike):
        raise GraphmechError(f"{path!r:.60} is no path; give a folder's name or a Run")
    return Path(path).expanduser()


def _hash_if_readable(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


class RunFolder:
    """The folder of one run, which need not exist yet. Use `RunFolder.open` for one that must."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.yaml"
        self.status_file = path / "status.json"
        self.world_file = path / "world.json"
        self.vocab_file = path / "vocab.json"
        self.history_file = path / "history.csv"
        self.metrics_file = path / "metrics.json"
        self.measurements_file = path / "measurements.json"
        self.report_file = path / "report.html"
        self.prompts_file = path / "prompts.txt"
        """The test examples of an evaluation on the user's own prompts."""
        self.curriculum_file = path / "curriculum.json"
        """The batches at which the curriculum moved on, if it waits for the model to master each level."""
        self.initial_weights = self.weights("initial")
        """The parent's weights, from which a run with `init_from` trains on."""
        self.parent_copy = path / "parent"
        """A copy of the parent's `defining_files`. The grandparent's are in `parent/parent`, and so on."""
        self._lock_file = path / ".lock"
        self._unfinished_marker = path / ".unfinished"

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        """Returns the folder of an existing run, or raises if there is none at this path."""
        folder = cls(as_path(path))
        if not folder.exists():
            folder.refuse_if_unfinished()
            problem = "holds no config.yaml" if folder.path.is_dir() else "is not a folder"
            raise GraphmechError(f"{path} {problem}; give the folder of one run")
        return folder

    def exists(self) -> bool:
        """Returns whether a run has been started here."""
        return self.config_file.is_file()

    @property
    def sweep_path(self) -> Path | None:
        """The folder of the sweep that this run is a job of, if there is one."""
        enclosing = self.path.resolve().parent
        return enclosing if (enclosing / SWEEP_PLAN_NAME).exists() else None

    @property
    def name(self) -> str:
        """The folder's name or, for a job of a sweep, "sweep/job"."""
        part_count = 2 if self.sweep_path else 1
        return "/".join(self.path.resolve().parts[-part_count:])

    # Weights and tables

    def weights(self, stage: str) -> Path:
        """Returns the path of a finished stage's weights."""
        return self.path / "checkpoints" / f"{stage}.safetensors"

    def weights_digest(self) -> str | None:
        """Returns a hash of the backbone's weights, or None until the backbone is trained."""
        return _hash_if_readable(self.weights("backbone"))

    def checkpoint(self, stage: str) -> Path:
        """Returns the path of an unfinished stage's whole training state, from which it resumes."""
        return self.path / "checkpoints" / f"{stage}.ckpt"

    def snapshot(self, step: int) -> Path:
        """Returns the path for the backbone's weights at a step, whether or not they were saved."""
        return self.path / "snapshots" / f"{step}.safetensors"

    def snapshot_steps(self) -> list[int]:
        stems = (file.stem for file in self.path.glob("snapshots/*.safetensors"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def table(self, name: str) -> Path:
        return self.path / "tables" / f"{name}.csv"

    # Who may write here

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the folder's lock, or raises if another process does. A process that dies frees it."""
        lock = FileLock(self._lock_file)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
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
        """Locks an unused folder for a command that cannot be resumed.

        Until the `with` block succeeds, a marker file holds the command's name. So if the command is cut
        short, it may be run here again, while every other command refuses the folder.
        """
        with self.locked():
            self.refuse_if_used(command)
            write_atomically(self._unfinished_marker, command)
            yield
            self._unfinished_marker.unlink()

    def refuse_if_used(self, command: str | None = None) -> None:
        """Raises if the folder holds files, unless this same command left them there unfinished."""
        if command is not None and self._unfinished_command() == command:
            return
        self.refuse_if_unfinished()
        if self._has_content():
            raise GraphmechError(
                f"{self.path} already holds files, and nothing is overwritten; "
                f"choose another out=, or finish a run there with `graphmech resume {self.path}`"
            )

    def refuse_if_unfinished(self) -> None:
        """Raises if a command that `claimed` the folder was cut short after it had written something."""
        command = self._unfinished_command()
        if command is not None and self._has_content():
            raise GraphmechError(
                f"{self.path} was left unfinished by `graphmech {command}`; "
                "run that command again as it was, or choose another folder"
            )

    def _unfinished_command(self) -> str | None:
        if not self._unfinished_marker.exists():
            return None
        return self._unfinished_marker.read_text("utf-8")

    def _has_content(self) -> bool:
        """Returns whether there is anything but hidden files and the log that Hydra may have put here."""
        return any(
            not entry.name.startswith(".") and entry.suffix != ".log"
            for entry in self.path.glob("*")
        )

    # The config

    def write_config(self, config: Config) -> None:
        text = yaml.safe_dump(add_stamp(config), sort_keys=False, allow_unicode=True)
        write_atomically(self.config_file, text)

    def config(self) -> Config:
        """Returns the stored config, migrated to the current format."""
        # A config names classes to import, and someone else may have sent this folder. So from here on,
        # this process imports no code from it.
        distrust(self.sweep_path or self.path)
        with reading(self.config_file) as path:
            return read_stamped(yaml.safe_load(path.read_text("utf-8")), self.path)

    def settings(self) -> Settings:
        """Returns the validated config. An error names the file."""
        config = self.config()
        try:
            return validate(config)
        except GraphmechError as error:
            raise GraphmechError(f"{self.config_file}: {error}") from None

    def format_version(self) -> int:
        with reading(self.config_file) as path:
            return yaml.safe_load(path.read_text("utf-8"))["format_version"]

    # The runs that the model came from

    def defining_files(self) -> list[Path]:
        """Returns the files from which the run's examples and training batches can be drawn again."""
        files = [self.config_file, self.world_file, self.vocab_file]
        if self.curriculum_file.exists():
            files.append(self.curriculum_file)
        return files + sorted(self.path.glob("data/*.safetensors"))

    def lineage(self) -> list["RunFolder"]:
        """Returns this run, its parent, its parent's parent and so on, as far as they can be found."""
        runs = [self]
        while parent := runs[-1]._find_parent():
            if any(parent.path.samefile(run.path) for run in runs):
                break  # a run has been moved to where its parent was
            runs.append(parent)
        return runs

    def _find_parent(self) -> "RunFolder | None":
        """Returns this folder's copy of its parent. Before format 5 there is only the original."""
        if self.parent_copy.exists():
            return RunFolder(self.parent_copy)
        settings = self.settings()
        if settings.origin.run is None:
            return None
        original = RunFolder(Path(settings.origin.run))
        if not self._took_weights_from(original, settings):
            return None  # it is gone, or another run has taken its place
        try:
            original.settings()
        except GraphmechError:
            return None  # damage over there must not keep this run from opening
        return original

    def _took_weights_from(self, other: "RunFolder", settings: Settings) -> bool:
        """Returns whether the other run still holds the very weights that this run copied."""
        step = None if settings.evaluates is None else settings.evaluates.step
        source = other.weights("backbone") if step is None else other.snapshot(step)
        # A run that trains the model further has other final weights, and keeps the copy as its initial ones.
        copy = self.initial_weights if settings.origin.trains else self.weights("backbone")
        source_hash = _hash_if_readable(source)
        return source_hash is not None and source_hash == _hash_if_readable(copy)

    def trainings(self) -> tuple[Settings | None, ...]:
        """Returns the settings of every run that trained this model, latest first.

        If the lineage breaks off at a run that cannot be found, a final None stands for the lost runs.
        """
        lineage = [run.settings() for run in self.lineage()]
        trainings = tuple(settings for settings in lineage if describes_training(settings))
        oldest_has_a_parent = lineage[-1].origin.run is not None
        return (*trainings, None) if oldest_has_a_parent else trainings

    # The task and its data

    def write_setup(self, setup: Setup) -> None:
        """Stores the vocabulary, the data and the world, so that the run needs no file from outside."""
        task = setup.task
        write_json(self.vocab_file, task.vocab.ids)
        for key, examples in setup.files.items():
            write_atomically(self._data_file(key), safetensors.numpy.save(vars(examples)))
        is_from_scratch = setup.settings.origin.kind == "trained"
        if not is_from_scratch:
            # The hashes of the examples that the model was trained on before, which tests must avoid.
            write_atomically(self._data_file("seen"), safetensors.numpy.save({"marks": setup.seen}))
        # world.json is written last, so that its presence shows that the whole setup is stored.
        write_json(self.world_file, task.world.to_json() if task.has_world else None, indent=None)

    def setup(self) -> Setup:
        """Returns the run's settings, task and data, rebuilt from what `write_setup` stored."""
        settings = self.settings()
        setup = Setup.of(settings, self.world(), self.stored_examples(data_files(settings)))
        if read_json(self.vocab_file) != setup.task.vocab.ids:
            raise GraphmechError(
                f"{self.vocab_file} does not match the run's task and world; "
                "restore the files, and the task's code, as they were for the run"
            )
        is_from_scratch = settings.origin.kind == "trained"
        if is_from_scratch:
            return setup
        earlier_trainings = self.trainings()
        if describes_training(settings):
            earlier_trainings = earlier_trainings[1:]  # the first is this run itself
        return replace(setup, seen=self._hashes_seen_before(), earlier_trainings=earlier_trainings)

    def _hashes_seen_before(self) -> Hashes:
        """Returns the hashes of the examples that the model was trained on before this run."""
        with reading(self._data_file("seen")) as path:
            if not path.exists() and self.format_version() < 5:  # an empty list had no file then
                return NO_HASHES
            return safetensors.numpy.load_file(path)["marks"]

    def _data_file(self, key: str) -> Path:
        return self.path / "data" / f"{key}.safetensors"

    def stored_examples(self, keys: Iterable[str]) -> dict[str, ExampleFile]:
        """Returns the stored copies of the user's data files, for the config keys that name those."""
        files = {}
        for key in keys:
            with reading(self._data_file(key)) as path:
                arrays = safetensors.numpy.load_file(path)
                # `tenths` puts each example into one of ten buckets, by which a file is split. Format 3
                # did not store it, and used the last digit of the example's hash, which is in `marks`.
                arrays.setdefault("tenths", arrays["marks"] % 10)
                files[key] = ExampleFile(**arrays)
        return files

    def world(self) -> World | None:
        """Returns the graph from which the examples are drawn, or None for a run on fresh graphs."""
        with reading(self.world_file) as path:
            stored = read_json(path)
            return None if stored is None else World.from_json(stored)

    # The results

    def metrics(self) -> dict[str, float | None]:
        """Returns the final metrics, which are empty until the analysis has run."""
        if not self.metrics_file.exists() and not self._is_done():
            return {}
        with reading(self.metrics_file) as path:
            metrics = dict(read_json(path))
        self.check_metrics(metrics, self._expected_metric_names(), (int, float, type(None)))
        return metrics

    def _expected_metric_names(self) -> list[str]:
        """Returns the metrics that a finished run's measurements say that they have produced."""
        if not (self.measurements_file.exists() and self._is_done()):
            return []
        with reading(self.measurements_file) as path:
            measurements = read_json(path).values()
            return [name for measurement in measurements for name in measurement["figures"]]

    def check_metrics(
        self, metrics: Mapping[str, Any], promised: Iterable[str], kinds: tuple[type, ...]
    ) -> None:
        """Raises if `metrics` lacks a name in `promised`, or has a value whose type is not in `kinds`."""
        advice = f"restore it, or delete it and run `graphmech resume {self.path}`"
        for name in promised:
            if name not in metrics:
                raise GraphmechError(f"{self.metrics_file} lacks {name}; {advice}")
        for name, value in metrics.items():
            if type(value) not in kinds:
                raise GraphmechError(f"{self.metrics_file} has no number for {name}; {advice}")

    def history(self) -> History:
        """Returns the logged metrics, or raises if a finished run's file has lost its last rows."""
        history = History(self.history_file)
        if self._is_done():
            # The file ends with one row for each final metric that has a value.
            expected_count = sum(value is not None for value in self.metrics().values())
            final_rows = history.of("analysis").get(0, {})  # the analysis logs at step 0
            if len(final_rows) < expected_count:
                history.refuse_as_cut_short()
        return history

    # The status

    def status(self) -> Status:
        """Returns the run's status. One that says "running" while nobody holds its lock was killed."""
        status = self._stored_status()
        if status.state == "running":
            # If the run is alive, taking the lock raises a Timeout, which is an OSError.
            with suppress(OSError), FileLock(self._lock_file, timeout=0):
                return status.model_copy(update={"state": "interrupted"})
        return status

    def set_status(self, **changes: Any) -> None:
        fields = dict(self._stored_status()) | changes
        write_json(self.status_file, Status(**fields).model_dump())

    def _is_done(self) -> bool:
        return self._stored_status().state == "done"

    def _stored_status(self) -> Status:
        with reading(self.status_file) as path:
            if path.exists():
                return Status(**read_json(path))
            return self._infer_status()

    def _infer_status(self) -> Status:
        """Returns the stage that the run's files show it to have reached, for when status.json is lost.

        Without this the run would count as new, and any other lost file as one that is yet to be written.
        """
        if self.metrics_file.exists():
            history = History(self.history_file)
            if history.of("analysis") and not history.of("transcoder"):
                return Status(stage="analysis", skipped=("transcoder",))
            return Status(stage="analysis")
        if self.weights("transcoder").exists():
            return Status(stage="transcoder")
        return Status(stage="backbone")
