"""More values for a sweep's keys: the jobs that they add join its plan."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import count, product
from pathlib import Path

from graphmech.config.settings import Config, flattened
from graphmech.errors import GraphmechError
from graphmech.launch.composing import Request, compose
from graphmech.launch.overrides import key_of
from graphmech.launch.planning import excuse_keys_that_act_elsewhere, grid_of
from graphmech.store import PlannedJob, SweepFolder


def extend(sweep: SweepFolder, overrides: Sequence[str], config_dir: str | Path | None) -> None:
    """A new job is an old one's stored config with just that key changed, whatever the defaults are now."""
    jobs = sweep.plan()
    for override in overrides:
        key = key_of(override)
        request = Request([override], True, config_dir)
        values = [one for row in grid_of(request) for one in row if key_of(one) == key]
        jobs = [_with_key(job, key) for job in jobs]
        known = {frozenset(job.choices.items()) for job in jobs}
        free = (name for name in map(str, count(len(jobs))) if not (sweep.path / name).exists())
        names = (name for name in free if name not in [job.name for job in jobs])
        for job, value in product(jobs[:], values):
            typed = [value if key_of(old) == key else old for old in job.overrides]
            new = job._replace(overrides=typed)
            if frozenset(new.choices.items()) not in known:
                known.add(frozenset(new.choices.items()))
                jobs.append(_moved(job, new._replace(name=next(names)), config_dir))
    excuse_keys_that_act_elsewhere(jobs)
    sweep.write_plan(jobs, sweep.at_once())


def _with_key(job: PlannedJob, key: str) -> PlannedJob:
    if key in job.choices:
        return job
    if key not in (stored := flattened(job.config)):
        raise GraphmechError(
            f"the sweep does not set {key}; give more values for one of {', '.join(job.choices)}"
        )
    override = f"{key}={'null' if stored[key] is None else stored[key]}"
    return job._replace(overrides=[*job.overrides, override])


def _moved(old: PlannedJob, new: PlannedJob, config_dir: str | Path | None) -> PlannedJob:
    before, after = (compose(job.overrides, config_dir) for job in (old, new))
    config = _with_changes(deepcopy(old.config), before, after)
    if (logger := config["logger"]).get("name") == f"{logger.get('group')}-{old.name}":
        logger["name"] = f"{logger['group']}-{new.name}"
    return new._replace(config=config)


def _with_changes(stored: Config, before: Config, after: Config) -> Config:
    for key in before.keys() | after.keys():
        if all(isinstance(one.get(key), dict) for one in (stored, before, after)):
            _with_changes(stored[key], before[key], after[key])
        elif key not in after:
            stored.pop(key, None)
        elif key not in before or before[key] != after[key]:
            stored[key] = after[key]
    return stored
