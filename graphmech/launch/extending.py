"""Adds jobs to an existing sweep, as `graphmech resume SWEEP seed=0,1,2,3` asks.

A new job is a copy of an old job's stored config, with only the one key changed. So it stays comparable
with the old jobs even if the defaults in `conf/` have changed since they were planned.
"""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from graphmech.config.settings import Config, flattened
from graphmech.errors import GraphmechError
from graphmech.launch.composing import Request, compose
from graphmech.launch.overrides import key_of
from graphmech.launch.planning import allow_keys_used_by_other_jobs, expand_grid
from graphmech.store import PlannedJob, RunFolder, SweepFolder


def extend_sweep(
    sweep: SweepFolder, overrides: Sequence[str], config_dir: str | Path | None
) -> None:
    """Adds to the sweep's plan the jobs that it lacks for the overrides' values. Nothing is run."""
    with RunFolder(sweep.path).locked():  # a sweep's folder is locked as a run's is
        jobs = sweep.plan()
        for override in overrides:
            jobs = _with_more_values(sweep, jobs, override, config_dir)
        allow_keys_used_by_other_jobs(jobs)
        sweep.write_plan(jobs, sweep.at_once())


def _with_more_values(
    sweep: SweepFolder, jobs: list[PlannedJob], override: str, config_dir: str | Path | None
) -> list[PlannedJob]:
    """Returns the jobs, and after them a copy of each for every new value in an override like `seed=2,3`."""
    key = key_of(override)
    single_values = _split_into_values(override, config_dir)
    old_jobs = [_with_explicit_override(job, key) for job in jobs]
    all_jobs = list(old_jobs)
    for old_job in old_jobs:
        for single_value in single_values:
            overrides = [single_value if key_of(old) == key else old for old in old_job.overrides]
            choices = old_job._replace(overrides=overrides).choices
            if any(job.choices == choices for job in all_jobs):
                continue
            name = _unused_job_name(sweep, all_jobs)
            all_jobs.append(_derive_job(old_job, name, overrides, config_dir))
    return all_jobs


def _split_into_values(override: str, config_dir: str | Path | None) -> list[str]:
    """Returns `["seed=0", "seed=1"]` for `seed=0,1` or for `seed=range(2)`."""
    grid = expand_grid(Request([override], multirun=True, config_dir=config_dir))
    return [word for row in grid for word in row if key_of(word) == key_of(override)]


def _with_explicit_override(job: PlannedJob, key: str) -> PlannedJob:
    """Returns the job with an override for `key`. If it had none, one is added for its stored value."""
    if key in job.choices:
        return job
    stored_values = flattened(job.config)
    if key not in stored_values:
        raise GraphmechError(
            f"the sweep does not set {key}; give more values for one of {', '.join(job.choices)}"
        )
    value = "null" if stored_values[key] is None else stored_values[key]
    return job._replace(overrides=[*job.overrides, f"{key}={value}"])


def _unused_job_name(sweep: SweepFolder, jobs: list[PlannedJob]) -> str:
    """Returns the next number that names neither a planned job nor anything in the sweep's folder."""
    planned_names = {job.name for job in jobs}
    number = len(jobs)
    while str(number) in planned_names or (sweep.path / str(number)).exists():
        number += 1
    return str(number)


def _derive_job(
    old_job: PlannedJob, name: str, overrides: list[str], config_dir: str | Path | None
) -> PlannedJob:
    """Returns a job with the old job's stored config, changed only where the new overrides change it."""
    config = deepcopy(old_job.config)
    before = compose(old_job.overrides, config_dir)
    after = compose(overrides, config_dir)
    _apply_difference(config, before, after)

    # `planning.py` names a W&B run after its job, unless the user has named it.
    logger = config["logger"]
    if logger.get("name") == f"{logger.get('group')}-{old_job.name}":
        logger["name"] = f"{logger['group']}-{name}"
    return PlannedJob(name, overrides, config)


def _apply_difference(config: Config, before: Config, after: Config) -> None:
    """Makes in `config`, in place and at any depth, the changes that lead from `before` to `after`."""
    for key in before.keys() | after.keys():
        if all(isinstance(section.get(key), dict) for section in (config, before, after)):
            _apply_difference(config[key], before[key], after[key])
        elif key not in after:
            config.pop(key, None)
        elif key not in before or before[key] != after[key]:
            config[key] = after[key]
