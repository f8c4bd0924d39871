"""Processes that do part of a command's work, and end when it does."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from graphmech.config.targets import trusted_path
from graphmech.errors import GraphmechError

if TYPE_CHECKING:
    from graphmech.training.trainer import Rank

READY = b"ready\n"
_PARENT = "GRAPHMECH_PARENT"


def start_child(*arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    """It imports from where this process does, and so never from a run folder."""
    command = [sys.executable, "-P", "-m", "graphmech.launch.worker", *map(str, arguments)]
    package = str(Path(__file__).resolve().parents[2])
    paths = os.pathsep.join([*map(os.path.abspath, trusted_path()), package])
    # In a group of its own, so that Ctrl-C reaches the parent alone.
    if group := getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0):
        options["creationflags"] = group
    else:
        options["start_new_session"] = True
    environment = os.environ | {"PYTHONPATH": paths, _PARENT: str(os.getpid())}
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, **options)


def exit_with_parent() -> None:
    """However that dies. It is polled, since on Windows a thread that waits on a pipe can block imports."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(int(os.environ[_PARENT]))
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def cause_of_death(code: int) -> str:
    killed = f"was killed by signal {-code}, as for want of memory"
    return killed if code < 0 else f"exited with {code}"


@contextmanager
def other_ranks(folder: Path, stage: str, processes: int, device: str) -> Iterator["Rank"]:
    """Start DDP ranks 1 and up, and yield this process's own.

    Lightning's `ddp` starts them by running the user's command again, which would repeat a whole sweep
    and cannot serve `resume` or a notebook. Here each is told just the run folder and the stage.
    """
    from graphmech.training.trainer import PATIENCE, Rank, leave_group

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
                worker.wait(timeout=0 if sys.exception() else PATIENCE)
            worker.kill()
            worker.communicate()
