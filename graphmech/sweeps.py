"""Running the jobs of a sweep: one failure stops no other, and the machine is shared out."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from graphmech.console import show_messages
from graphmech.errors import GraphmechError
from graphmech.jobs import carry_on
from graphmech.runs.config import Config
from graphmech.runs.sweep import PlannedJob, SweepFolder

logger = logging.getLogger(__name__)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def jobs_at_once(n_jobs: int, jobs: int, available: int) -> int:
    """joblib's `n_jobs`, where -1 is every core and -2 all but one."""
    return max(1, min(jobs, n_jobs if n_jobs > 0 else available + 1 + n_jobs))


def run_planned(sweep: SweepFolder, job: PlannedJob, share_gpus: bool = False) -> None:
    """Starts or resumes it, so a requeued job carries on. An error stays in the job's folder."""
    logger.info("Job %s: %s", job.name, " ".join(job.overrides))
    try:
        with ExitStack() as stack:
            config = job.config
            if share_gpus:
                import torch

                slot = stack.enter_context(free_slot(sweep.path))
                config = on_own_gpu(config, slot, torch.cuda.device_count())
            carry_on(sweep.folder_of(job), config, job.overrides)
    except GraphmechError as error:
        logger.error("Job %s failed: %s", job.name, error)


@contextmanager
def free_slot(folder: Path) -> Iterator[int]:
    """The lowest number that no running job holds. Job numbers would collide as jobs overtake."""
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


def on_own_gpu(config: Config, slot: int, gpus: int) -> Config:
    trainer = config["trainer"]
    if gpus < 2 or trainer.get("devices") != 1 or trainer.get("accelerator") == "cpu":
        return config
    return config | {"trainer": trainer | {"devices": [slot % gpus]}}


def resume_sweep(sweep: SweepFolder) -> None:
    """On this machine, with as many jobs at once as the sweep had."""
    rows = zip(sweep.plan(), sweep.results(), strict=True)
    left = [job for job, row in rows if row["state"] != "done"]
    at_once = min(sweep.at_once(), len(left), cores())
    if at_once > 1 and find_spec("joblib"):
        from joblib import Parallel, delayed

        Parallel(at_once, batch_size=1)(delayed(_resume_in_worker)(sweep, job) for job in left)
    else:
        for job in left:
            run_planned(sweep, job)
    conclude(sweep)


def _resume_in_worker(sweep: SweepFolder, job: PlannedJob) -> None:
    show_messages()
    run_planned(sweep, job, share_gpus=True)


def conclude(sweep: SweepFolder) -> None:
    """Write the sweep's report, and raise if any job is not done."""
    from graphmech.report.sweep_report import write_sweep_report

    logger.info("Sweep report: %s", write_sweep_report(sweep).resolve())
    rows = sweep.results()
    if left := [row for row in rows if row["state"] != "done"]:
        names = ", ".join(row["job"] for row in left)
        raise GraphmechError(
            f"{len(left)} of {len(rows)} jobs did not finish ({names}); "
            f"job {left[0]['job']}: {left[0]['error'] or left[0]['state']}"
        )
