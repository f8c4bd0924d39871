"""A sweep's folder. Its plan lists every job up front, so that even unstarted ones can be resumed."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import FileLock

from graphmech.config.settings import Config
from graphmech.config.targets import distrust
from graphmech.errors import GraphmechError
from graphmech.store.files import read_json, reading, write_json
from graphmech.store.folder import RunFolder
from graphmech.store.formats import FORMAT_VERSION, unstamped, with_asked_keys


def _as_typed(value: str) -> str:
    return value[1:-1] if value[:1] == value[-1:] == "'" else value.replace("\\", "")


class PlannedJob(NamedTuple):
    name: str
    """Its folder, relative to the sweep's."""
    overrides: list[str]
    config: Config

    @property
    def choices(self) -> dict[str, str]:
        pairs = (override.partition("=") for override in self.overrides)
        return {key.lstrip("+"): _as_typed(value) for key, _, value in pairs}


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def plan_file(self) -> Path:
        return self.path / "sweep.json"

    def exists(self) -> bool:
        return self.plan_file.is_file()

    def write_plan(self, jobs: list[PlannedJob], at_once: int) -> None:
        plan = {"at_once": at_once, "jobs": [job._asdict() for job in jobs]}
        write_json(self.plan_file, {"format_version": FORMAT_VERSION} | plan)

    def at_once(self) -> int:
        """How many jobs were to share one machine."""
        with reading(self.plan_file) as path:
            return int(read_json(path)["at_once"])

    def plan(self) -> list[PlannedJob]:
        distrust(self.path)
        with reading(self.plan_file) as path:
            jobs = [PlannedJob(**job) for job in unstamped(read_json(path), self.path)["jobs"]]
            jobs = [job._replace(config=with_asked_keys(job.config, job.overrides)) for job in jobs]
            if any(Path(job.name).anchor or ".." in Path(job.name).parts for job in jobs):
                raise ValueError("a job's folder lies outside the sweep's")
            return jobs

    def job_named(self, name: str) -> PlannedJob:
        return next(job for job in self.plan() if job.name == name)

    def folder_of(self, job: PlannedJob) -> RunFolder:
        return RunFolder(self.path / job.name)

    def add_to_plan(self, job: PlannedJob) -> None:
        """For sweepers that choose each job from the results so far. A requeued job is there already."""
        with FileLock(self.path / ".plan.lock"):
            if job.name not in (one.name for one in self.plan()):
                self.write_plan([*self.plan(), job], self.at_once())

    def best_settings(self) -> str | None:
        """As Hydra's Optuna sweeper left them."""
        with reading(self.path / "optimization_results.yaml") as path:
            found = yaml.safe_load(path.read_text("utf-8")) if path.exists() else {}
        if "best_value" not in found:
            return None
        if not math.isfinite(found["best_value"]):
            return "No job gave a value for the objective; name a metric that history.csv holds."
        settings = " ".join(f"{key}={value}" for key, value in found["best_params"].items())
        value = found["best_value"]
        return f"Best settings on validation data: {settings} (objective {value:.4g})."

    def jobs(self) -> "JobTable":
        return JobTable([Job(job.name, self.folder_of(job), job.choices) for job in self.plan()])


class Job(NamedTuple):
    name: str
    folder: RunFolder
    choices: dict[str, str]


@dataclass(frozen=True)
class JobTable:
    """Jobs to be compared: a sweep's, or those of several runs and sweeps."""

    jobs: list[Job]
    is_sweep: bool = True

    @property
    def keys(self) -> list[str]:
        """Those in which the jobs differ."""
        keys = dict.fromkeys(key for job in self.jobs for key in job.choices)
        return [key for key in keys if len({job.choices.get(key) for job in self.jobs}) > 1]

    def models(self) -> dict[str, str]:
        """For each job, the first job that has the same weights."""
        first_with: dict[str, str] = {}
        return {
            job.name: first_with.setdefault(job.folder.weights_digest() or job.name, job.name)
            for job in self.jobs
        }

    def results(self) -> list[dict[str, Any]]:
        """One row for each job: its swept values, its state, and its figures if it is done."""
        keys, rows = self.keys, []
        for name, folder, choices in self.jobs:
            row: dict[str, Any] = {"job": name, **{key: choices.get(key) for key in keys}}
            try:
                row |= {"state": "not started", "error": None}
                status = folder.status()
                if folder.exists() or status.error:  # it may have died before writing its config
                    row |= status.model_dump(include={"state", "error"})
                row |= folder.metrics() if row["state"] == "done" else {}
            except GraphmechError as error:
                row |= {"state": "failed", "error": str(error)}
            rows.append(row)
        return rows
