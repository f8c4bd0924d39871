"""Running the jobs of a sweep: one failure stops no other, and the machine is shared out."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from subprocess import Popen

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from omegaconf import DictConfig

from graphmech.config.settings import Config
from graphmech.console import show_messages
from graphmech.errors import GraphmechError, first_line
from graphmech.launch.children import cause_of_death, start_child
from graphmech.launch.composing import Request, one_line_errors
from graphmech.launch.job import carry_on
from graphmech.launch.planning import cores, is_grid, plan_sweep, planned_job
from graphmech.store import History, PlannedJob, SweepFolder
from graphmech.store.completeness import is_whole

logger = logging.getLogger(__name__)


def start(request: Request) -> None:
    """Plan the sweep, hand its jobs to Hydra's launcher, and report."""
    composed, context, sweep = request.composed, request.context, plan_sweep(request)
    context.callbacks.on_multirun_start(config=composed)
    try:
        with one_line_errors():
            _launch(request, sweep)
    except BrokenExecutor:  # joblib kills all its workers when one dies
        logger.warning("A job's process died, so each job that is left gets a process of its own")
        left = (job for job in sweep.plan() if sweep.folder_of(job).status().state != "failed")
        _run_apart(sweep, _unfinished(sweep, left), None)
    except RuntimeError as error:
        if not type(error).__module__.startswith("submitit"):
            raise
        logs = sweep.path / ".submitit"
        logger.error("submitit gave up: %s Its logs are in %s", first_line(error), logs)
    context.callbacks.on_multirun_end(config=composed)
    conclude(sweep)


def _launch(request: Request, sweep: SweepFolder) -> None:
    composed, context = request.composed, request.context
    task = partial(_launched, SweepFolder(sweep.path.resolve()))
    if is_grid(request):
        launcher = Plugins.instance().instantiate_launcher(context, task, composed)
        grid = [job.overrides for job in sweep.plan()]
        size = max(0, composed.hydra.sweeper.max_batch_size or 0) or len(grid)
        for first in range(0, len(grid), size):
            for returned in launcher.launch(grid[first : first + size], first):
                _ = returned.return_value  # raises what the job did
    else:
        sweeper = Plugins.instance().instantiate_sweeper(
            hydra_context=context, task_function=task, config=composed
        )
        sweeper.sweep(list(composed.hydra.overrides.task))
        if best := sweep.best_settings():
            logger.info(best)


def _launched(sweep: SweepFolder, composed: DictConfig) -> float:
    """Returns the job's objective at its last validation, or NaN if it has none.

    Optuna stops at a NaN, so a sweeper that has a direction gets the worst value instead.
    """
    hydra = HydraConfig.get()
    name = str(hydra.sweep.subdir)
    if name not in (job.name for job in sweep.plan()):
        overrides = list(hydra.overrides.task)
        sweep.add_to_plan(planned_job(sweep, name, overrides, composed, sweep.at_once()))
    job = sweep.job_named(name)
    run_planned(sweep, job, sweep.at_once() > 1)
    folder, objective = sweep.folder_of(job), job.config.get("objective")
    if folder.status().state == "done":
        if (found := History(folder.history_file).last(objective)) is not None:
            return found
        logger.warning("Job %s never logged objective=%s on validation data", name, objective)
    direction = str(hydra.sweeper.get("direction", "")).rpartition(".")[2]
    return {"minimize": math.inf, "maximize": -math.inf}.get(direction, math.nan)


def run_planned(
    sweep: SweepFolder, job: PlannedJob, share_gpus: bool = False, device: str | None = None
) -> None:
    """Starts or resumes it, so a requeued job carries on. An error stays in the job's folder."""
    show_messages()  # a launcher's worker is a fresh process
    logger.info("Job %s: %s", job.name, " ".join(job.overrides))
    try:
        with ExitStack() as stack:
            if share_gpus and device in (None, "cuda"):
                import torch

                slot = stack.enter_context(free_slot(sweep.path))
                device = own_gpu(job.config, slot, torch.cuda.device_count()) or device
            carry_on(sweep.folder_of(job), job.config, device)
    except GraphmechError as error:
        logger.error("Job %s did not finish: %s", job.name, error)


@contextmanager
def free_slot(folder: Path) -> Iterator[int]:
    """The lowest number that no running job holds. Job numbers would collide as jobs overtake."""
    for slot in count():
        with suppress(Timeout), FileLock(folder / f".slot{slot}.lock", timeout=0):
            yield slot
            return


def own_gpu(config: Config, slot: int, gpus: int) -> str | None:
    trainer = config["trainer"]
    if gpus < 2 or trainer.get("devices") != 1 or trainer.get("accelerator") == "cpu":
        return None
    return f"cuda:{slot % gpus}"


def resume_sweep(sweep: SweepFolder, device: str | None = None) -> None:
    """On this machine, with as many jobs at once as the sweep had."""
    left = _unfinished(sweep, sweep.plan())
    if min(sweep.at_once(), len(left), cores()) > 1:
        _run_apart(sweep, left, device)
    else:
        for job in left:
            run_planned(sweep, job, device=device)
    conclude(sweep)


def _unfinished(sweep: SweepFolder, jobs: Iterable[PlannedJob]) -> list[PlannedJob]:
    left = []
    for job in jobs:
        folder = sweep.folder_of(job)
        try:
            left += [] if folder.exists() and is_whole(folder) else [job]
        except GraphmechError as error:
            logger.error("Job %s cannot be finished: %s", job.name, error)
            with suppress(GraphmechError):
                folder.set_status(state="failed", error=str(error))
    return left


def _run_apart(sweep: SweepFolder, jobs: list[PlannedJob], device: str | None) -> None:
    """Each in a process of its own, so that one that is killed takes no other with it."""
    waiting = jobs[::-1]
    running: dict[Popen[bytes], PlannedJob] = {}
    try:
        while waiting or running:
            if waiting and len(running) < min(sweep.at_once(), cores()):
                job = waiting.pop()
                running[start_child("job", sweep.path, job.name, device or "")] = job
            for child in [child for child in running if child.poll() is not None]:
                folder = sweep.folder_of(running.pop(child))
                child.communicate()
                if child.returncode:
                    cause = f"its process {cause_of_death(child.returncode)}"
                    folder.set_status(state="failed", error=cause)
            time.sleep(0.1)
    finally:
        for child in running:
            child.terminate()
            child.wait()


def conclude(sweep: SweepFolder) -> None:
    """Write the sweep's report, and raise if any job is not done."""
    from graphmech.report.sweep_report import write_sweep_report

    logger.info("Sweep report: %s", write_sweep_report(sweep.jobs(), sweep.path).resolve())
    rows = sweep.jobs().results()
    if left := [row for row in rows if row["state"] != "done"]:
        names = ", ".join(row["job"] for row in left)
        raise GraphmechError(
            f"{len(left)} of {len(rows)} jobs did not finish ({names}); "
            f"job {left[0]['job']}: {left[0]['error'] or left[0]['state']}"
        )
