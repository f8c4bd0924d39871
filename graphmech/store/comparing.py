"""Puts several runs and sweeps into one table, whose columns are the config keys in which they differ.

A sweep knows from its overrides what it varies. Runs that were made separately do not, so here their
whole configs are compared.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

from graphmech.config.settings import Config, flattened, validate
from graphmech.errors import GraphmechError
from graphmech.store.files import reading
from graphmech.store.folder import RunFolder, as_path
from graphmech.store.sweep import Job, JobTable, SweepFolder

SEED_KEYS = ("seed", "graph.seed")
_COMPARED_GROUPS = {"seed", "task", "graph", "format", "data", "model", "train", "transcoder"}
_IGNORED_KEYS = {
    "train.checkpoint_every",
    "train.keep_every",
    "transcoder.checkpoint_every",
    "data.workers",
    "format.vocabulary",
    "graph.labels",
}
"""The keys within those groups that change no result."""


def comparison_table(paths: Sequence[Any]) -> JobTable:
    """Returns a table of all the runs in these run and sweep folders, each of them once.

    If some key only ever changes together with others, no difference can be credited to it. The keys are
    then merged into a single column, "setting", and only the seeds keep columns of their own.
    """
    jobs, source_paths = _collect_jobs(paths)
    jobs = _with_prompts_named_by_content(jobs)
    jobs = _with_null_for_missing_keys(jobs)
    jobs = _with_weights_as_a_key_if_needed(jobs)
    keys = [key for key in JobTable(jobs).keys if key not in SEED_KEYS]
    if any(_is_confounded(key, keys, jobs) for key in keys):
        jobs = _with_keys_merged(jobs, keys, source_paths)
    return JobTable(jobs, is_sweep=False)


def _collect_jobs(paths: Sequence[Any]) -> tuple[list[Job], list[str]]:
    """Returns the distinct runs, and for each of them the first of `paths` that led to it."""
    jobs: dict[Path, Job] = {}
    source_paths = []
    for path in map(as_path, paths):
        for folder, planned_config in _runs_in(path):
            config = folder.config() if folder.exists() else planned_config
            job = Job(str(folder.path), folder, _compared_values(config))
            resolved_path = folder.path.resolve()
            if resolved_path not in jobs:
                jobs[resolved_path] = job
                source_paths.append(str(path))
    return list(jobs.values()), source_paths


def _runs_in(path: Path) -> list[tuple[RunFolder, Config]]:
    """Returns a run or a sweep's runs, each with its planned config, in case it has not started."""
    sweep = SweepFolder(path)
    if sweep.exists():
        return [(sweep.folder_of(job), job.config) for job in sweep.plan()]
    return [(RunFolder.open(path), {})]


def _with_prompts_named_by_content(jobs: list[Job]) -> list[Job]:
    """Makes evaluations differ in the key "prompts" exactly if they measured different prompts.

    The key's value is the path from which the first job with those prompts read them.
    """
    name_by_content: dict[bytes, str] = {}
    named_jobs = []
    for job in jobs:
        if "prompts" not in job.choices or not job.folder.prompts_file.exists():
            named_jobs.append(job)
            continue
        with reading(job.folder.prompts_file) as stored_copy:
            content = stored_copy.read_bytes()
        name = job.choices["prompts"]
        if name in name_by_content.values():  # the user's file may have changed in between
            name = str(stored_copy)
        name = name_by_content.setdefault(content, name)
        named_jobs.append(job._replace(choices=job.choices | {"prompts": name}))
    return named_jobs


def _with_null_for_missing_keys(jobs: list[Job]) -> list[Job]:
    nulls = {key: "null" for job in jobs for key in job.choices}
    return [job._replace(choices=nulls | job.choices) for job in jobs]


def _with_weights_as_a_key_if_needed(jobs: list[Job]) -> list[Job]:
    """Adds the key "weights" if some runs have the same config for their models, and different weights.

    That happens with imported models, for example. The key's value is the first job with those weights.
    """
    # A model is named after the first job that holds its weights.
    model_name_by_job = JobTable(jobs).models()
    model_names_by_config = defaultdict(set)
    for job in jobs:
        if job.folder.weights_digest() is None:
            continue
        config_of_model = frozenset(
            (key, value) for key, value in job.choices.items() if not key.startswith("transcoder.")
        )
        model_names_by_config[config_of_model].add(model_name_by_job[job.name])
    if all(len(names) == 1 for names in model_names_by_config.values()):
        return jobs
    return [
        job._replace(choices=job.choices | {"weights": model_name_by_job[job.name]}) for job in jobs
    ]


def _values_of(job: Job, keys: list[str]) -> tuple[str, ...]:
    return tuple(job.choices[key] for key in keys)


def _is_confounded(key: str, keys: list[str], jobs: list[Job]) -> bool:
    """Returns whether no two jobs differ in this key alone, so that the others already tell them apart.

    With (layers, heads) of (2, 2) and (4, 8), both keys are confounded. With (2, 2), (4, 2) and (4, 8),
    neither is.
    """
    other_keys = [other for other in keys if other != key]
    combinations = {_values_of(job, keys) for job in jobs}
    combinations_without_key = {_values_of(job, other_keys) for job in jobs}
    return len(combinations_without_key) == len(combinations)


def _with_keys_merged(jobs: list[Job], keys: list[str], source_paths: list[str]) -> list[Job]:
    """Replaces `keys` by the one key "setting", whose value names a combination of their values.

    The name is the path from which the combination first came, which is shorter than its values. If that
    path brought several combinations, as a sweep does, they are spelled out: "model.layers=2 ...".
    """
    path_of_combination: dict[tuple[str, ...], str] = {}
    for job, path in zip(jobs, source_paths, strict=True):
        path_of_combination.setdefault(_values_of(job, keys), path)
    combinations_from_path = Counter(path_of_combination.values())

    merged_jobs = []
    for job in jobs:
        path = path_of_combination[_values_of(job, keys)]
        if combinations_from_path[path] == 1:
            name = path
        else:
            name = " ".join(f"{key}={job.choices[key]}" for key in keys)
        seeds = {key: job.choices.get(key, "null") for key in SEED_KEYS}
        merged_jobs.append(job._replace(choices={"setting": name} | seeds))
    return merged_jobs


def _compared_values(config: Config) -> dict[str, str]:
    """Returns the values that runs are compared on, as text by dotted key: `{"model.layers": "2", ...}`.

    Nulls are left out, since an older config lacks keys that are null in a newer one.
    """
    try:
        groups = _validated_groups(config)
    except GraphmechError:  # a job that failed for its settings still gets a row
        groups = {key: config[key] for key in _COMPARED_GROUPS & config.keys()}
    return {
        key: str(value)
        for key, value in flattened(groups).items()
        if value is not None and key not in _IGNORED_KEYS
    }


def _validated_groups(config: Config) -> Config:
    """Returns the compared parts of a config with all defaults filled in, and where its model came from."""
    settings = validate(config)
    groups = settings.model_dump(mode="json", include=_COMPARED_GROUPS)
    groups["task"] = _with_task_defaults(groups["task"])
    groups["init_from"] = settings.init_from
    groups["step"] = settings.origin.step
    groups["prompts"] = None if settings.evaluates is None else settings.evaluates.prompts
    if settings.origin.kind in ("reused", "snapshot"):
        # Such a run's own seed only drew the test examples. The seed of its model is what matters.
        groups["seed"] = settings.origin.weights_seed
    return groups


def _with_task_defaults(task: Config) -> Config:
    """Adds the defaults of a built-in task's constructor, since an older config lacks its newer keys."""
    module_name, _, class_name = str(task.get("_target_")).rpartition(".")
    if not module_name.startswith("graphmech.tasks."):
        return task
    with suppress(ImportError, AttributeError):
        task_class = getattr(import_module(module_name), class_name)
        defaults = {
            name: parameter.default
            for name, parameter in signature(task_class).parameters.items()
            if parameter.default is not Parameter.empty
        }
        return defaults | task
    return task
