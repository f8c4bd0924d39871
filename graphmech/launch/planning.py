"""A sweep's plan: every job's config, written down before the first one starts."""

import os
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf, open_dict

from graphmech.config.settings import Config, validate
from graphmech.errors import GraphmechError
from graphmech.launch.composing import Request, one_line_errors, resolve
from graphmech.launch.switches import why_switched_off
from graphmech.store import PlannedJob, RunFolder, SweepFolder, write_atomically
from graphmech.tasks.pools import FILE_KEYS


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def jobs_at_once(n_jobs: int, jobs: int, available: int) -> int:
    """joblib's `n_jobs`, where -1 is every core and -2 all but one."""
    return max(1, min(jobs, n_jobs if n_jobs > 0 else available + 1 + n_jobs))


def is_grid(request: Request) -> bool:
    """Other sweepers choose their jobs as they go, and each joins the plan as it starts."""
    return bool(request.composed.hydra.sweeper._target_.endswith(".BasicSweeper"))


def planned_job(
    sweep: SweepFolder, name: str, overrides: list[str], composed: DictConfig, at_once: int
) -> PlannedJob:
    job = resolve(composed)
    if at_once > 1 and job.get("threads") is None:
        job["threads"] = max(1, cores() // at_once)
    if job["analysis"].get("pictures") is None:
        job["analysis"]["pictures"] = False  # a sweep is read through its own report
    if (logger := job["logger"]).get("kind") == "wandb":
        # From the folder, since `${now:}` differs between jobs.
        logger["group"] = logger.get("group") or sweep.path.resolve().name
        logger["name"] = logger.get("name") or f"{logger['group']}-{name}"
    paths = [(job, "from_run"), (job, "init_from"), (job["graph"], "file")]
    for section, key in (*paths, *((job["data"], key) for key in FILE_KEYS)):
        if section.get(key) is not None:  # so that `resume` works from any folder
            section[key] = str(Path(str(section[key])).expanduser().resolve())
    return PlannedJob(name, overrides, job)


def excuse_keys_that_act_elsewhere(jobs: list[PlannedJob]) -> None:
    """A key need not act in every job of a sweep, if it acts in one.

    So `-m model.mlp_ratio=0,4 transcoder.steps=500` also runs the job that has no transcoders.
    """
    switched_off = [_switched_off_keys(job.config) for job in jobs]
    acting: set[str] = set()
    for job, keys in zip(jobs, switched_off, strict=True):
        acting |= set(job.config.get("must_act", ())) - keys
    for job, keys in zip(jobs, switched_off, strict=True):
        excused = keys & acting
        if excused:
            job.config["must_act"] = [key for key in job.config["must_act"] if key not in excused]


def _switched_off_keys(config: Config) -> set[str]:
    try:
        settings = validate(config)
    except GraphmechError:  # that job fails when its turn comes, and the others go on
        return set(config.get("must_act", ()))
    return {key for key in settings.must_act if why_switched_off(settings, key)}


def grid_of(request: Request) -> list[list[str]]:
    """Each job's overrides. One on the command line replaces the config's own for that key."""
    hydra = request.composed.hydra
    written = [f"{key}={value}" for key, value in (hydra.sweeper.params or {}).items()]
    parser = OverridesParser.create(request.loader)
    parsed = parser.parse_overrides([*written, *hydra.overrides.task])
    for override in parsed:
        if override.is_sweep_override() and not override.is_discrete_sweep():
            typed = override.input_line
            raise GraphmechError(f"{typed} has no end of values; list them, or use range()")
    return BasicSweeper.split_arguments(parsed, None)[0]


def plan_sweep(request: Request) -> SweepFolder:
    with one_line_errors():
        hydra, grid = request.composed.hydra, grid_of(request) if is_grid(request) else []
        sweep = SweepFolder(Path(hydra.sweep.dir))
        starts_all = hydra.launcher._target_.endswith("LocalLauncher")  # submitit's
        most = len(grid) or hydra.sweeper.get("n_jobs", cores())
        n_jobs = most if starts_all else hydra.launcher.get("n_jobs", 1)
        at_once = jobs_at_once(n_jobs, most, cores())
        jobs: list[PlannedJob] = []
        for number, overrides in enumerate(grid):
            composed = request.loader.load_sweep_config(request.composed, overrides)
            with open_dict(composed):
                composed.hydra.job.id = composed.hydra.job.num = number
            HydraConfig.instance().set_config(composed)
            name = str(composed.hydra.sweep.subdir)
            if Path(composed.hydra.sweep.dir) != sweep.path or name in (job.name for job in jobs):
                raise GraphmechError(
                    "a sweep's jobs need one common out= and a subfolder each; "
                    "give out one value, and leave hydra.sweep.subdir as it is"
                )
            jobs.append(planned_job(sweep, name, overrides, composed, at_once))
    excuse_keys_that_act_elsewhere(jobs)
    with RunFolder(sweep.path).locked():
        RunFolder(sweep.path).refuse_if_used()
        sweep.write_plan(jobs, at_once)
        write_atomically(sweep.path / "multirun.yaml", OmegaConf.to_yaml(request.composed))
    return sweep
