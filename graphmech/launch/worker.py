"""The program of a child process, which `children.py` starts in one of two ways:

    python -m graphmech.launch.worker rank RUN_FOLDER STAGE DEVICE PORT RANK_NUMBER
    python -m graphmech.launch.worker job SWEEP_FOLDER JOB_NAME DEVICE

An empty DEVICE leaves the choice to the job's config.
"""

import os
import sys
from pathlib import Path

from graphmech.config.settings import Stage
from graphmech.config.targets import own_the_process
from graphmech.errors import GraphmechError
from graphmech.launch.children import READY, exit_with_parent
from graphmech.launch.signals import Interrupted
from graphmech.launch.sweep import run_planned_job
from graphmech.store import RunFolder, SweepFolder


def train_as_rank(path: str, stage_name: str, device: str, port: str, rank_number: str) -> None:
    """Trains one stage of a run as a DDP rank above 0. Only rank 0 writes files."""
    from graphmech.launch.pipeline import Pipeline
    from graphmech.training.trainer import Rank, leave_process_group, training_environment

    folder = RunFolder(Path(path))
    stage: Stage = "backbone" if stage_name == "backbone" else "transcoder"
    rank = Rank(int(rank_number), int(port))
    pipeline = Pipeline(folder, folder.setup(), device or None, resumed=True)

    # The newline ends any line that was printed before. The parent reads the pipe no further than
    # this, so later output goes to standard error, where it cannot fill the pipe and block.
    os.write(sys.stdout.fileno(), b"\n" + READY)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    with training_environment(pipeline.threads):
        try:
            pipeline.fit(stage, rank, log=None)
        except GraphmechError:
            sys.exit(1)  # rank 0 meets the same error, and reports it
        leave_process_group()


def run_sweep_job(path: str, name: str, device: str) -> None:
    sweep = SweepFolder(Path(path))
    try:
        run_planned_job(sweep, sweep.job_named(name), share_gpus=True, device=device or None)
    except Interrupted as interruption:
        sys.exit(interruption.exit_code)


if __name__ == "__main__":
    exit_with_parent()
    own_the_process()
    mode, *arguments = sys.argv[1:]
    if mode == "rank":
        train_as_rank(*arguments)
    else:
        run_sweep_job(*arguments)
