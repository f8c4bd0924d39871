"""The other processes of a DDP run on one machine.

Lightning's `ddp` starts them by running the user's command again, which would repeat a whole sweep
and cannot serve `resume` or a notebook. Here each is told just the run folder and the stage.
"""

import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch.distributed
from lightning.fabric.plugins.environments import LightningEnvironment

from graphmech.children import cause_of_death, start_child
from graphmech.errors import GraphmechError

READY = b"ready\n"
_PATIENCE = 10
"""Seconds."""


class Rank(NamedTuple):
    number: int = 0
    port: int = 0


class OneMachine(LightningEnvironment):
    """Also keeps Lightning from requeueing Slurm jobs, which is submitit's work."""

    def __init__(self, rank: Rank) -> None:
        super().__init__()
        self.rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return "127.0.0.1"

    @property
    def main_port(self) -> int:
        return self.rank.port

    def local_rank(self) -> int:
        return self.rank.number

    def node_rank(self) -> int:
        return 0


def leave_group() -> None:
    """While the other ranks are still alive, since NCCL waits for them. If one has died, it gives up."""
    if torch.distributed.is_initialized():
        leaving = threading.Thread(target=torch.distributed.destroy_process_group, daemon=True)
        leaving.start()
        leaving.join(_PATIENCE)


@contextmanager
def other_ranks(folder: Path, stage: str, processes: int, device: str) -> Iterator[Rank]:
    """Start ranks 1 and up, and yield this process's own."""
    if processes == 1:
        yield Rank()
        return
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    arguments = ("rank", folder, stage, device, port)
    workers = [start_child(*arguments, n, stdout=subprocess.PIPE) for n in range(1, processes)]
    try:
        # The rendezvous would wait out its whole timeout for a rank that died on the way to it.
        for worker in workers:
            if READY not in iter(worker.stdout.readline, b""):  # type: ignore[union-attr]
                raise RuntimeError("a rank did not start")
        yield Rank(0, port)
    except RuntimeError as error:  # as torch raises when a connection breaks
        for number, worker in enumerate(workers, start=1):
            with suppress(subprocess.TimeoutExpired):
                if code := worker.wait(timeout=1):
                    raise GraphmechError(
                        f"DDP rank {number} {cause_of_death(code)}; `graphmech resume {folder}` "
                        "goes on from the last checkpoint"
                    ) from error
        raise
    finally:
        leave_group()
        for worker in workers:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(timeout=0 if sys.exception() else _PATIENCE)
            worker.kill()
            worker.communicate()
