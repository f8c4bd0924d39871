"""Plans a sweep: writes down the config of every job, in `sweep.json`, before the first one starts.

With that plan, `resume` can run even the jobs that never started.
"""

import os
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from omegaconf import DictConfig, OmegaConf, open_dict

from graphmech.config.settings import Config, validate
from graphmech.errors import GraphmechError
from graphmech.launch.composing import Request, resolve
from graphmech.launch.hydra_errors import one_line_errors
from graphmech.launch.switches import why_switched_off
from graphmech.store import PlannedJob, RunFolder, SweepFolder, write_atomically
from graphmech.tasks.pools import FILE_KEYS

_MAX_STAND_IN_JOBS = 100
"""The most jobs that are composed to learn which keys an adaptive sweep uses. As a rule, one is enough."""


def plan_sweep(request: Request) -> SweepFolder:
    """Writes the plan of the sweep that the request describes, and returns the sweep's folder."""
    with one_line_errors():
        grid = expand_grid(request) if is_grid(request) else []
        sweep = SweepFolder(Path(request.composed.hydra.sweep.dir))
        parallel_jobs = _count_parallel_jobs(request.composed.hydra, len(grid))
        jobs: list[PlannedJob] = []
        for number, overrides in enumerate(grid):
            composed = _compose_job(request, number, overrides)
            name = str(composed.hydra.sweep.subdir)
            is_in_sweep_folder = Path(composed.hydra.sweep.dir) == sweep.path
            if not is_in_sweep_folder or any(job.name == name for job in jobs):
                raise GraphmechError(
                    "a sweep's jobs need one common out= and a subfolder each; "
                    "give out one value, and leave hydra.sweep.subdir as it is"
                )
            jobs.append(plan_job(sweep, name, overrides, composed, parallel_jobs))
    allow_keys_used_by_other_jobs(jobs)

    folder = RunFolder(sweep.path)  # a sweep's folder is locked and guarded as a run's is
    with folder.locked():
        folder.refuse_if_used()
        sweep.write_plan(jobs, parallel_jobs)
        write_atomically(sweep.path / "multirun.yaml", OmegaConf.to_yaml(request.composed))
    return sweep


def is_grid(request: Request) -> bool:
    """Returns whether the sweep runs every combination of its values, so that all its jobs are known.

    Other sweepers, such as Optuna's, choose their jobs as they go. Each joins the plan as it starts.
    """
    return bool(request.composed.hydra.sweeper._target_.endswith(".BasicSweeper"))


def expand_grid(request: Request) -> list[list[str]]:
    """Returns each job's overrides: `[["a=1", "b=3"], ["a=2", "b=3"]]` for `a=1,2 b=3`.

    A config file may list swept values too. The command line replaces those for the keys that it sets.
    """
    parsed = _parsed_overrides(request)
    for override in parsed:
        if override.is_sweep_override() and not override.is_discrete_sweep():
            raise GraphmechError(
                f"{override.input_line} has no end of values; list them, or use range()"
            )
    batches = BasicSweeper.split_arguments(parsed, max_batch_size=None)
    return batches[0]  # with no limit on its size, the first batch holds all jobs


def _parsed_overrides(request: Request) -> list[Override]:
    """Returns the swept values that a config file lists, and then the command line's overrides."""
    hydra_settings = request.composed.hydra
    swept_in_config = hydra_settings.sweeper.get("params") or {}
    overrides = [f"{key}={values}" for key, values in swept_in_config.items()]
    overrides += hydra_settings.overrides.task
    return OverridesParser.create(request.loader).parse_overrides(overrides)


def _compose_job(request: Request, number: int, overrides: list[str]) -> DictConfig:
    """Returns one job's composed config, set up as a launcher would, so that `${hydra:...}` resolves."""
    composed = request.loader.load_sweep_config(request.composed, overrides)
    with open_dict(composed):
        composed.hydra.job.id = number
        composed.hydra.job.num = number
    HydraConfig.instance().set_config(composed)
    return composed


def plan_job(
    sweep: SweepFolder, name: str, overrides: list[str], composed: DictConfig, parallel_jobs: int
) -> PlannedJob:
    """Returns one job of the plan, with the defaults that suit a sweep wherever the user set nothing."""
    config = resolve(composed)
    if parallel_jobs > 1 and config.get("threads") is None:
        config["threads"] = max(1, usable_core_count() // parallel_jobs)
    if config["analysis"].get("pictures") is None:
        config["analysis"]["pictures"] = False  # a sweep is read through its own report

    logger = config["logger"]
    if logger.get("kind") == "wandb":
        # Named after the folder, since a timestamp such as `${now:}` would differ between the jobs.
        logger["group"] = logger.get("group") or sweep.path.resolve().name
        logger["name"] = logger.get("name") or f"{logger['group']}-{name}"

    # With absolute paths, `resume` works from any folder.
    _make_path_absolute(config, "from_run")
    _make_path_absolute(config, "init_from")
    _make_path_absolute(config["graph"], "file")
    for key in FILE_KEYS:
        _make_path_absolute(config["data"], key)
    return PlannedJob(name, overrides, config)


def _make_path_absolute(section: Config, key: str) -> None:
    if section.get(key) is not None:
        section[key] = str(Path(str(section[key])).expanduser().resolve())


def allow_keys_used_by_other_jobs(jobs: list[PlannedJob]) -> None:
    """Lets a job have an override with no effect, provided that it has one in another job of the sweep.

    So `-m model.mlp_ratio=0,4 transcoder.steps=500` also runs the job that has no transcoders. Such a key
    is taken off that job's `must_act`, the list of the keys that must have an effect.
    """
    used_somewhere: set[str] = set()
    for job in jobs:
        used_somewhere |= _used_keys(job.config)
    for job in jobs:
        allow_unused_keys(job, used_somewhere)


def allow_unused_keys(job: PlannedJob, keys: set[str]) -> None:
    """Takes those of the keys that have no effect in this job off its `must_act`."""
    if allowed := _switched_off_keys(job.config) & keys:
        job.config["must_act"] = [key for key in job.config["must_act"] if key not in allowed]


def keys_used_in_search_space(request: Request) -> set[str]:
    """Returns the overridden keys that have an effect in some job that an adaptive sweeper may choose.

    Its jobs are not known beforehand, so a grid stands in for them: that of all listed choices, and of
    the two ends of each range or interval.
    """
    with one_line_errors():
        by_key = {override.key_or_group: override for override in _parsed_overrides(request)}
        grid = product(*(_representative_overrides(override) for override in by_key.values()))
    used_keys: set[str] = set()
    for overrides in islice(grid, _MAX_STAND_IN_JOBS):
        # A job that cannot be composed is refused if the sweeper ever chooses it.
        with suppress(GraphmechError), one_line_errors():
            config = resolve(_compose_job(request, 0, list(overrides)))
            used_keys |= _used_keys(config)
            if used_keys.issuperset(config["must_act"]):
                break
    return used_keys


def _representative_overrides(override: Override) -> list[str]:
    """Returns `["a=1", "a=2"]` for `a=choice(1,2)`, and `["a=0", "a=9"]` for `a=range(0,10)`."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        values = [str(sweep.start), str(sweep.end)]
    else:
        values = list(override.sweep_string_iterator())
        if override.is_range_sweep():
            values = values[:1] + values[-1:]
    return [f"{override.get_key_element()}={value}" for value in values]


def _used_keys(config: Config) -> set[str]:
    """Returns the overridden keys that no other setting switches off."""
    return set(config.get("must_act", ())) - _switched_off_keys(config)


def _switched_off_keys(config: Config) -> set[str]:
    """Returns the overridden keys that the config's other settings leave with no effect."""
    try:
        settings = validate(config)
    except GraphmechError:
        # This job will fail when its turn comes, so none of its keys has an effect.
        return set(config.get("must_act", ()))
    return {key for key in settings.must_act if why_switched_off(settings, key)}


def _count_parallel_jobs(hydra_settings: DictConfig, grid_size: int) -> int:
    """Returns how many jobs will share this machine at a time."""
    # The sweeper hands the launcher a batch of jobs: the whole grid or, with none, its own `n_jobs`.
    batch_size = grid_size or hydra_settings.sweeper.get("n_jobs", usable_core_count())
    # The launcher then runs some of that batch at a time. submitit's local one runs all of it.
    if hydra_settings.launcher._target_.endswith("LocalLauncher"):
        launcher_n_jobs = batch_size
    else:
        launcher_n_jobs = hydra_settings.launcher.get("n_jobs", 1)
    return jobs_at_once(launcher_n_jobs, batch_size, usable_core_count())


def jobs_at_once(n_jobs: int, batch_size: int, core_count: int) -> int:
    """Returns how many jobs of a batch run at once. As in joblib, -1 is every core, and -2 all but one."""
    requested = n_jobs if n_jobs > 0 else core_count + 1 + n_jobs
    return max(1, min(batch_size, requested))


def usable_core_count() -> int:
    """Returns the number of CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
