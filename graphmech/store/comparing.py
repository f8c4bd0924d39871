"""Several runs and sweeps as one table, whose keys are the settings in which they differ."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

from graphmech.config.settings import Config, flattened, validate
from graphmech.errors import GraphmechError
from graphmech.store.folder import RunFolder, as_path
from graphmech.store.sweep import Job, JobTable, SweepFolder

SEED_KEYS = ("seed", "graph.seed")
_COMPARED = {"seed", "task", "graph", "format", "data", "model", "train", "transcoder"}
_CHANGE_NO_RESULT = {"train.checkpoint_every", "train.keep_every", "transcoder.checkpoint_every"}
_CHANGE_NO_RESULT |= {"data.workers", "format.vocabulary", "graph.labels"}


def jobs_of(paths: Sequence[Any]) -> JobTable:
    found: dict[Path, tuple[Job, str]] = {}
    for path in map(as_path, paths):
        sweep = SweepFolder(path)
        if sweep.exists():
            folders = [(sweep.folder_of(job), job.config) for job in sweep.plan()]
        else:
            folders = [(RunFolder.open(path), {})]
        for folder, planned in folders:
            choices = _settings(folder.config() if folder.exists() else planned)
            compared = Job(str(folder.path), folder, choices)
            found.setdefault(folder.path.resolve(), (compared, str(path)))
    nulls = {key: "null" for job, _ in found.values() for key in job.choices}
    jobs = _told_apart([job._replace(choices=nulls | job.choices) for job, _ in found.values()])
    origins = [path for _, path in found.values()]
    keys = [key for key in JobTable(jobs).keys if key not in SEED_KEYS]

    def setting(job: Job, without: str = "") -> tuple[str | None, ...]:
        return tuple(job.choices.get(key) for key in keys if key != without)

    settings = set(map(setting, jobs))
    # A key that never changes by itself cannot be credited with a difference, so each setting is one value.
    if any(len({setting(job, key) for job in jobs}) == len(settings) for key in keys):
        first_from = dict(reversed(list(zip(map(setting, jobs), origins, strict=True))))
        shared = Counter(first_from.values())
        for number, job in enumerate(jobs):
            origin = first_from[setting(job)]
            spelled = " ".join(f"{key}={job.choices[key]}" for key in keys)
            choices = {"setting": origin if shared[origin] == 1 else spelled}
            choices |= {key: job.choices.get(key, "null") for key in SEED_KEYS}
            jobs[number] = job._replace(choices=choices)
    return JobTable(jobs, is_sweep=False)


def _told_apart(jobs: list[Job]) -> list[Job]:
    """Where runs were made alike and still differ in their weights, the model itself is a key."""
    models, made_alike = JobTable(jobs).models(), defaultdict(set)
    for job in (job for job in jobs if job.folder.weights_digest()):
        recipe = [item for item in job.choices.items() if not item[0].startswith("transcoder.")]
        made_alike[frozenset(recipe)].add(models[job.name])
    if all(len(alike) == 1 for alike in made_alike.values()):
        return jobs
    return [job._replace(choices=job.choices | {"weights": models[job.name]}) for job in jobs]


def _with_defaults(task: Config) -> Config:
    """An older config lacks the keys that one of our tasks has gained since."""
    module, _, name = str(task.get("_target_")).rpartition(".")
    with suppress(ImportError, AttributeError):
        if module.startswith("graphmech.tasks."):
            known = signature(getattr(import_module(module), name)).parameters.values()
            return {one.name: one.default for one in known if one.default is not one.empty} | task
    return task


def _settings(config: Config) -> dict[str, str]:
    try:
        settings = validate(config)
        whole, origin = settings.model_dump(mode="json", include=_COMPARED), settings.origin
        prompts = settings.evaluates and settings.evaluates.prompts
        whole |= {"init_from": settings.init_from, "step": origin.step, "prompts": prompts}
        whole["task"] = _with_defaults(whole["task"])
        if origin.kind in ("reused", "snapshot"):  # its own seed only drew the examples
            whole["seed"] = origin.weights_seed
    except GraphmechError:  # a job that failed for its settings
        whole = {key: config[key] for key in _COMPARED & config.keys()}
    # An older config lacks keys that are null in a newer one.
    given = (item for item in flattened(whole).items() if item[1] is not None)
    return {key: str(value) for key, value in given if key not in _CHANGE_NO_RESULT}
