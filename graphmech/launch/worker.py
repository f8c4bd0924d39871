"""A child process: a DDP rank above 0, or one job of a sweep that is resumed."""

import os
import sys
from pathlib import Path

from graphmech.config.targets import own_the_process
from graphmech.errors import GraphmechError
from graphmech.launch.children import READY, exit_with_parent
from graphmech.launch.signals import Interrupted
from graphmech.launch.sweep import run_planned
from graphmech.store import RunFolder, SweepFolder


def rank(path: str, stage: str, device: str, port: str, number: str) -> None:
    """It trains one stage and writes nothing."""
    from graphmech.launch.pipeline import Pipeline
    from graphmech.training.trainer import Rank, compute_settings, leave_group

    folder, own = RunFolder(Path(path)), Rank(int(number), int(port))
    pipeline = Pipeline(folder, folder.setup(), device or None, resumed=True)
    os.write(sys.stdout.fileno(), b"\n" + READY)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe from here on
    with compute_settings(pipeline.threads):
        try:
            pipeline.fit("backbone" if stage == "backbone" else "transcoder", own, log=None)
        except GraphmechError:
            sys.exit(1)  # rank 0 meets the same error, and reports it
        leave_group()


def job(path: str, name: str, device: str) -> None:
    sweep = SweepFolder(Path(path))
    try:
        run_planned(sweep, sweep.job_named(name), True, device or None)
    except Interrupted as stop:
        sys.exit(128 + stop.signal_number)


if __name__ == "__main__":
    exit_with_parent()
    own_the_process()
    (rank if sys.argv[1] == "rank" else job)(*sys.argv[2:])
