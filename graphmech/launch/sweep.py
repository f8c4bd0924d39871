"""Runs the jobs of a sweep, so that one job's failure stops no other, and parallel jobs share the GPUs.

`start` plans a new sweep and hands its jobs to a Hydra launcher, which may run them here, in parallel or
on Slurm. `resume_sweep` runs the unfinished jobs of a plan on this machine, without Hydra. Either way,
each job goes through `run_planned_job`, and the sweep ends with one report over all of them.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import TaskFunction
from omegaconf import DictConfig

from graphmech.config.settings import Config
from graphmech.console import show_messages
from graphmech.errors import GraphmechError, first_line
from graphmech.launch.children import Child, describe_exit, start_child, was_interrupted
from graphmech.launch.composing import Request
from graphmech.launch.hydra_errors import one_line_errors
from graphmech.launch.job import resume
from graphmech.launch.planning import (
    allow_unused_keys,
    is_grid,
    keys_used_in_search_space,
    plan_job,
    plan_sweep,
    usable_core_count,
)
from graphmech.store import History, PlannedJob, SweepFolder
from graphmech.store.completeness import is_complete

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


def start(request: Request) -> None:
    """Plans the sweep, runs its jobs through Hydra's launcher, and writes its report."""
    hydra_callbacks = request.context.callbacks
    sweep = plan_sweep(request)
    hydra_callbacks.on_multirun_start(config=request.composed)
    try:
        with one_line_errors():
            _launch(request, sweep)
    except BrokenExecutor:  # joblib kills all its workers when one dies
        logger.warning("A job's process died, so each job that is left gets a process of its own")
        jobs = [job for job in sweep.plan() if sweep.folder_of(job).status().state != "failed"]
        _run_in_child_processes(sweep, _unfinished_jobs(sweep, jobs), device=None)
    except RuntimeError as error:
        # submitit is optional, so its errors are told by their module and not imported.
        if not type(error).__module__.startswith("submitit"):
            raise
        logs = sweep.path / ".submitit"
        logger.error("submitit gave up: %s Its logs are in %s", first_line(error), logs)
    hydra_callbacks.on_multirun_end(config=request.composed)
    _report_and_check(sweep)


def _launch(request: Request, sweep: SweepFolder) -> None:
    # The path is made absolute, since a launcher may run a job in another working directory.
    run_job = partial(_run_job_for_hydra, SweepFolder(sweep.path.resolve()))
    if is_grid(request):
        _launch_grid(request, sweep, partial(run_job, set()))
    else:
        _run_adaptive_sweeper(request, sweep, partial(run_job, keys_used_in_search_space(request)))


def _launch_grid(request: Request, sweep: SweepFolder, task_function: TaskFunction) -> None:
    """Hands the planned jobs to the launcher, in batches if `hydra.sweeper.max_batch_size` is set."""
    composed = request.composed
    launcher = Plugins.instance().instantiate_launcher(request.context, task_function, composed)
    grid = [job.overrides for job in sweep.plan()]
    batch_size = composed.hydra.sweeper.max_batch_size
    if batch_size is None or batch_size <= 0:
        batch_size = len(grid)
    for first_index in range(0, len(grid), batch_size):
        batch = grid[first_index : first_index + batch_size]
        for job_return in launcher.launch(batch, first_index):
            _ = job_return.return_value  # reading this raises any exception that ended the job


def _run_adaptive_sweeper(
    request: Request, sweep: SweepFolder, task_function: TaskFunction
) -> None:
    """Lets a sweeper such as Optuna's choose and launch the jobs, and prints the best settings."""
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=request.context, task_function=task_function, config=request.composed
    )
    sweeper.sweep(list(request.composed.hydra.overrides.task))
    if best_job_sentence := sweep.describe_best_job():
        logger.info(best_job_sentence)


def _run_job_for_hydra(
    sweep: SweepFolder, keys_used_elsewhere: set[str], composed: DictConfig
) -> float:
    """Runs the job that Hydra's launcher has set up, and returns its objective at its last validation.

    A job that an adaptive sweeper has just chosen joins the plan first. As in a grid, it may have
    overrides with no effect, if they are among the `keys_used_elsewhere` in the sweep.
    """
    hydra_settings = HydraConfig.get()
    name = str(hydra_settings.sweep.subdir)
    if not any(job.name == name for job in sweep.plan()):
        overrides = list(hydra_settings.overrides.task)
        new_job = plan_job(sweep, name, overrides, composed, sweep.at_once())
        allow_unused_keys(new_job, keys_used_elsewhere)
        sweep.add_to_plan(new_job)
    job = sweep.job_named(name)
    run_planned_job(sweep, job, share_gpus=sweep.at_once() > 1)

    folder = sweep.folder_of(job)
    if folder.status().state == "done":
        metric = job.config.get("objective")
        objective = History(folder.history_file).last(metric)
        if objective is not None:
            return objective
        logger.warning("Job %s never logged objective=%s on validation data", name, metric)
    return _missing_objective(str(hydra_settings.sweeper.get("direction", "")))


def _missing_objective(direction: str) -> float:
    """Returns what stands for the objective of a job that has none: the worst value, or else NaN.

    Optuna would stop at a NaN. Its `direction` is, for example, "maximize" or "Direction.maximize".
    """
    worst_values = {"minimize": math.inf, "maximize": -math.inf}
    return worst_values.get(direction.rpartition(".")[2], math.nan)


def run_planned_job(
    sweep: SweepFolder, job: PlannedJob, share_gpus: bool = False, device: str | None = None
) -> None:
    """Starts the job, or resumes it if it has begun, as after Slurm has requeued it.

    An error is logged and kept in the job's folder, but not raised. With `share_gpus`, jobs that run at
    the same time are spread over the machine's GPUs.
    """
    show_messages()  # a launcher's worker is a fresh process
    logger.info("Job %s: %s", job.name, " ".join(job.overrides))
    folder = sweep.folder_of(job)
    try:
        if share_gpus and device in (None, "cuda"):
            import torch

            with free_slot(sweep.path) as slot:
                gpu = gpu_for_slot(job.config, slot, torch.cuda.device_count())
                resume(folder, job.config, gpu or device)
        else:
            resume(folder, job.config, device)
    except GraphmechError as error:
        logger.error("Job %s did not finish: %s", job.name, error)


@contextmanager
def free_slot(folder: Path) -> Iterator[int]:
    """Yields the lowest number that no running job of the sweep holds, and holds it by a file lock.

    The slot chooses the job's GPU. The job's own number would not do, since jobs overtake one another.
    """
    for slot in count():
        lock = FileLock(folder / f".slot{slot}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            continue
        try:
            yield slot
        finally:
            lock.release()
        return


def gpu_for_slot(config: Config, slot: int, gpu_count: int) -> str | None:
    """Returns a device such as "cuda:1", or None unless the job wants one of several GPUs."""
    trainer = config["trainer"]
    if gpu_count < 2 or trainer.get("devices") != 1 or trainer.get("accelerator") == "cpu":
        return None
    return f"cuda:{slot % gpu_count}"


def resume_sweep(sweep: SweepFolder, device: str | None = None) -> None:
    """Runs the unfinished jobs on this machine, as many at once as the sweep had, and writes the report."""
    jobs = _unfinished_jobs(sweep, sweep.plan())
    parallel_jobs = min(sweep.at_once(), len(jobs), usable_core_count())
    if parallel_jobs > 1:
        _run_in_child_processes(sweep, jobs, device)
    else:
        for job in jobs:
            run_planned_job(sweep, job, device=device)
    _report_and_check(sweep)


def _unfinished_jobs(sweep: SweepFolder, jobs: Iterable[PlannedJob]) -> list[PlannedJob]:
    """Returns the jobs that still have work to do. One that is damaged beyond repair is marked failed."""
    unfinished = []
    for job in jobs:
        folder = sweep.folder_of(job)
        try:
            if not (folder.exists() and is_complete(folder)):
                unfinished.append(job)
        except GraphmechError as error:
            logger.error("Job %s cannot be finished: %s", job.name, error)
            with suppress(GraphmechError):
                folder.set_status(state="failed", error=str(error))
    return unfinished


def _run_in_child_processes(sweep: SweepFolder, jobs: list[PlannedJob], device: str | None) -> None:
    """Runs each job in a process of its own, so that one that is killed takes no other with it.

    A job whose process gets SIGTERM or SIGINT counts as interrupted, and one whose process ends badly in
    another way as failed. `resume` tries both again.
    """
    max_running = min(sweep.at_once(), usable_core_count())
    waiting = deque(jobs)
    running: dict[Child, PlannedJob] = {}
    try:
        while waiting or running:
            if waiting and len(running) < max_running:
                job = waiting.popleft()
                child = start_child("job", sweep.path, job.name, device or "")
                running[child] = job
            ended = [child for child in running if child.poll() is not None]
            for child in ended:
                job = running.pop(child)
                child.communicate()
                if child.returncode:
                    cause = f"its process {describe_exit(child.returncode)}"
                    state = "interrupted" if was_interrupted(child.returncode) else "failed"
                    sweep.folder_of(job).set_status(state=state, error=cause)
            time.sleep(_POLL_SECONDS)
    finally:
        for child in running:
            child.terminate()
            child.wait()


def _report_and_check(sweep: SweepFolder) -> None:
    """Writes the sweep's report, and then raises if any job is not done."""
    from graphmech.report.sweep_report import write_sweep_report

    report = write_sweep_report(sweep.jobs(), sweep.path)
    logger.info("Sweep report: %s", report.resolve())

    rows = sweep.jobs().results()
    unfinished = [row for row in rows if row["state"] != "done"]
    if unfinished:
        names = ", ".join(row["job"] for row in unfinished)
        first = unfinished[0]
        raise GraphmechError(
            f"{len(unfinished)} of {len(rows)} jobs did not finish ({names}); "
            f"job {first['job']}: {first['error'] or first['state']}"
        )
