"""The run folder: where each file lies, who may write there, and how far the run has got."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from graphmech.errors import GraphmechError
from graphmech.graphs.world import World
from graphmech.runs.config import Config
from graphmech.runs.files import read_json, reading, write_atomically, write_json

FORMAT_VERSION = 1
_STAMP_KEYS = ("format_version", "versions", "git_commit")
_PACKAGES = ("graphmech", "torch", "lightning", "hydra-core", "networkx", "numpy", "wandb")


def has_content(path: Path) -> bool:
    """Anything but hidden files and the log that Hydra may have put there."""
    return any(not one.name.startswith(".") and one.suffix != ".log" for one in path.glob("*"))


class FolderInUseError(GraphmechError):
    pass


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        folder = cls(Path(path).expanduser())
        if not folder.exists():
            problem = "holds no config.yaml" if folder.path.is_dir() else "is not a folder"
            raise GraphmechError(f"{path} {problem}; give the folder of one run")
        return folder

    def exists(self) -> bool:
        return (self.path / "config.yaml").is_file()

    def weights(self, stage: str) -> Path:
        """A finished stage's result."""
        return self.path / "checkpoints" / f"{stage}.safetensors"

    def checkpoint(self, stage: str) -> Path:
        """An unfinished stage's whole training state."""
        return self.path / "checkpoints" / f"{stage}.ckpt"

    def table(self, name: str) -> Path:
        return self.path / "tables" / f"{name}.csv"

    @property
    def world_file(self) -> Path:
        return self.path / "world.json"

    @property
    def vocab_file(self) -> Path:
        return self.path / "vocab.json"

    @property
    def history_file(self) -> Path:
        return self.path / "history.csv"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def cards_file(self) -> Path:
        return self.path / "cards.json"

    @property
    def prompts_file(self) -> Path:
        """The prompts whose traces the report shows."""
        return self.path / "traces" / "prompts.json"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock when its process dies, however it dies."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0.5)  # `status` holds it for an instant to look
        except Timeout:
            raise FolderInUseError(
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

    def refuse_if_used(self) -> None:
        if has_content(self.path):
            raise GraphmechError(
                f"{self.path} already holds files, and nothing is overwritten; "
                f"choose another out=, or finish a run there with `graphmech resume {self.path}`"
            )

    def write_config(self, config: Config) -> None:
        stamp = dict(zip(_STAMP_KEYS, (FORMAT_VERSION, _versions(), _git_commit()), strict=True))
        text = yaml.safe_dump(stamp | config, sort_keys=False, allow_unicode=True)
        write_atomically(self.path / "config.yaml", text)

    def config(self) -> Config:
        with reading(self.path / "config.yaml") as path:
            stored = yaml.safe_load(path.read_text("utf-8"))
            if stored["format_version"] != FORMAT_VERSION:
                raise GraphmechError(
                    f"{self.path} has format version {stored['format_version']} and this graphmech "
                    f"reads version {FORMAT_VERSION}; upgrade graphmech"
                )
            return {key: value for key, value in stored.items() if key not in _STAMP_KEYS}

    def world(self) -> World:
        with reading(self.world_file) as path:
            return World.from_json(read_json(path))

    def metrics(self) -> dict[str, float | None]:
        """Empty until the analysis has run."""
        if not self.metrics_file.exists() and self._stored_status()["state"] != "done":
            return {}
        with reading(self.metrics_file) as path:
            return dict(read_json(path))

    def _stored_status(self) -> dict[str, Any]:
        status: dict[str, Any] = {
            "state": "interrupted",
            "stage": "backbone",
            "error": None,
            "seconds": {},
        }
        if (path := self.path / "status.json").exists():
            with reading(path):
                status |= read_json(path)
        return status

    def status(self) -> dict[str, Any]:
        """A run that says "running" while nobody holds its lock was killed."""
        status = self._stored_status()
        if status["state"] == "running":
            with suppress(OSError), FileLock(self.path / ".lock", timeout=0):
                status["state"] = "interrupted"
        return status

    def set_status(self, **changes: Any) -> None:
        write_json(self.path / "status.json", self._stored_status() | changes)


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _git_commit() -> str | None:
    """graphmech's own commit, from its checkout or from pip's record of a git install."""
    checkout = Path(__file__).resolve().parents[2]
    with suppress(OSError, subprocess.CalledProcessError):
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            found = subprocess.run(
                command, cwd=checkout, capture_output=True, text=True, check=True
            )
            return found.stdout.strip()
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("graphmech").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return None
