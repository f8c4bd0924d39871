"""A sweep's folder, and the table in which its jobs are compared.

The folder holds a run folder for each job, and the plan, sweep.json. The plan lists every job before any
starts, so that even those that never started can be resumed. A job's choices are the config values that
it is compared on, as text, such as `{"model.layers": "2"}`.
"""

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
from graphmech.store.folder import SWEEP_PLAN_NAME, RunFolder
from graphmech.store.formats import FORMAT_VERSION, read_stamped, with_asked_keys


class PlannedJob(NamedTuple):
    """One job, as sweep.json stores it."""

    name: str
    """The job's folder, relative to the sweep's."""
    overrides: list[str]
    config: Config

    @property
    def choices(self) -> dict[str, str]:
        """The overrides by key: `["+seed=1", "task=path"]` gives `{"seed": "1", "task": "path"}`."""
        choices = {}
        for override in self.overrides:
            key, _, value = override.partition("=")
            choices[key.lstrip("+")] = _unquote(value)
        return choices


def _unquote(value: str) -> str:
    """Removes the quotes or backslashes with which Hydra protects an override's value, for display."""
    if value.startswith("'") and value.endswith("'"):
        return value[1:-1]
    return value.replace("\\", "")


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def plan_file(self) -> Path:
        return self.path / SWEEP_PLAN_NAME

    def exists(self) -> bool:
        return self.plan_file.is_file()

    def write_plan(self, jobs: list[PlannedJob], at_once: int) -> None:
        plan = {
            "format_version": FORMAT_VERSION,
            "at_once": at_once,
            "jobs": [job._asdict() for job in jobs],
        }
        write_json(self.plan_file, plan)

    def at_once(self) -> int:
        """Returns how many jobs were planned to run at the same time on one machine."""
        with reading(self.plan_file) as path:
            return int(read_json(path)["at_once"])

    def plan(self) -> list[PlannedJob]:
        """Returns the planned jobs, with their configs migrated to the current format."""
        # Someone else may have sent this folder, so no code is imported from it, and no job may leave it.
        distrust(self.path)
        jobs = []
        with reading(self.plan_file) as path:
            for stored_job in read_stamped(read_json(path), self.path)["jobs"]:
                job = PlannedJob(**stored_job)
                job_path = Path(job.name)
                if job_path.anchor or ".." in job_path.parts:
                    raise ValueError("a job's folder lies outside the sweep's")
                jobs.append(job._replace(config=with_asked_keys(job.config, job.overrides)))
        return jobs

    def job_named(self, name: str) -> PlannedJob:
        return next(job for job in self.plan() if job.name == name)

    def folder_of(self, job: PlannedJob) -> RunFolder:
        return RunFolder(self.path / job.name)

    def add_to_plan(self, job: PlannedJob) -> None:
        """Appends a job to the plan, for sweepers that choose each job from the results so far."""
        with FileLock(self.path / ".plan.lock"):
            jobs = self.plan()
            is_requeued = any(planned.name == job.name for planned in jobs)
            if not is_requeued:
                self.write_plan([*jobs, job], self.at_once())

    def describe_best_job(self) -> str | None:
        """Returns a sentence on the best job that Hydra's Optuna sweeper found, or None if it did not run."""
        with reading(self.path / "optimization_results.yaml") as path:
            results = yaml.safe_load(path.read_text("utf-8")) if path.exists() else None
        if results is None or "best_value" not in results:  # an empty file loads as None too
            return None
        best_value = results["best_value"]
        if not math.isfinite(best_value):
            return "No job gave a value for the objective; name a metric that history.csv holds."
        overrides = " ".join(f"{key}={value}" for key, value in results["best_params"].items())
        return f"Best settings on validation data: {overrides} (objective {best_value:.4g})."

    def jobs(self) -> "JobTable":
        return JobTable([Job(job.name, self.folder_of(job), job.choices) for job in self.plan()])


class Job(NamedTuple):
    """One row of a `JobTable`."""

    name: str
    folder: RunFolder
    choices: dict[str, str]


@dataclass(frozen=True)
class JobTable:
    """Jobs to be compared: a sweep's, or those of several runs and sweeps (see `comparing.py`)."""

    jobs: list[Job]
    is_sweep: bool = True

    @property
    def keys(self) -> list[str]:
        """The config keys in which the jobs differ."""
        all_keys = dict.fromkeys(key for job in self.jobs for key in job.choices)
        return [key for key in all_keys if len({job.choices.get(key) for job in self.jobs}) > 1]

    def models(self) -> dict[str, str]:
        """Maps each job's name to the name of the first job with the same weights, which may be its own."""
        first_job_by_hash: dict[str, str] = {}
        models = {}
        for job in self.jobs:
            weights_hash = job.folder.weights_digest()
            if weights_hash is None:  # it has no trained model yet
                models[job.name] = job.name
            else:
                models[job.name] = first_job_by_hash.setdefault(weights_hash, job.name)
        return models

    def results(self) -> list[dict[str, Any]]:
        """Returns one row for each job: its name, its swept values, its state and, if done, its metrics."""
        keys = self.keys
        rows = []
        for job in self.jobs:
            swept_values = {key: job.choices.get(key) for key in keys}
            rows.append({"job": job.name, **swept_values, **_outcome(job.folder)})
        return rows


def _outcome(folder: RunFolder) -> dict[str, Any]:
    """Returns a job's state and error, and its metrics if it is done. A damaged job counts as failed."""
    try:
        status = folder.status()
        # A job can fail before it writes its config, so an error also shows that it started.
        if not folder.exists() and not status.error:
            return {"state": "not started", "error": None}
        metrics = folder.metrics() if status.state == "done" else {}
        return {"state": status.state, "error": status.error, **metrics}
    except GraphmechError as error:
        return {"state": "failed", "error": str(error)}
