"""Starts child processes, which do part of a command's work and end when the command does.

Each child runs `worker.py`. It is either a rank of data-parallel (DDP) training, or one job of a sweep.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from graphmech.config.targets import trusted_path
from graphmech.errors import GraphmechError
from graphmech.launch.signals import Interrupted

if TYPE_CHECKING:
    from graphmech.training.trainer import Rank

Child = subprocess.Popen[bytes]

READY = b"ready\n"
"""The line that a DDP rank prints once it has built its pipeline."""
_PARENT_PID_VARIABLE = "GRAPHMECH_PARENT"
_POLL_SECONDS = 0.2
_SIGKILL = 9  # Windows has no `signal.SIGKILL`


def start_child(*arguments: object, **options: Any) -> Child:
    """Starts `worker.py` with the arguments, in a new process. `options` go to `subprocess.Popen`."""
    # The child imports from where this process does, and so never from a run folder, which someone
    # else may have sent. -P keeps the current folder off its import path.
    command = [sys.executable, "-P", "-m", "graphmech.launch.worker", *map(str, arguments)]
    package_parent = str(Path(__file__).resolve().parents[2])
    import_path = os.pathsep.join([*map(os.path.abspath, trusted_path()), package_parent])
    environment = os.environ | {"PYTHONPATH": import_path, _PARENT_PID_VARIABLE: str(os.getpid())}

    # The child gets a process group of its own, so that Ctrl-C reaches the parent alone.
    if windows_flag := getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0):
        options["creationflags"] = windows_flag
    else:
        options["start_new_session"] = True
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, **options)


def exit_with_parent() -> None:
    """Starts a thread that ends this child process once its parent has died, however that died."""

    def watch_parent() -> None:
        # Polled, since on Windows a thread that waits on a pipe can block imports.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(int(os.environ[_PARENT_PID_VARIABLE]))
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


def describe_exit(return_code: int) -> str:
    """Returns how a process ended, such as "exited with 1". A negative code stands for a signal."""
    if return_code == -_SIGKILL:
        return f"was killed by signal {_SIGKILL}, as for want of memory"
    if return_code < 0:
        return f"was killed by signal {-return_code}"
    return f"exited with {return_code}"


def was_interrupted(return_code: int) -> bool:
    """Returns whether SIGINT or SIGTERM ended a child, whether or not it had begun to handle them."""
    return any(
        return_code in (-signal_number, Interrupted(signal_number).exit_code)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    )


@contextmanager
def start_other_ranks(folder: Path, stage: str, processes: int, device: str) -> Iterator["Rank"]:
    """Starts DDP ranks 1 and up, yields rank 0 for this process, and ends the others afterwards.

    Lightning's `ddp` starts them by running the user's command again, which would repeat a whole sweep
    and cannot serve `resume` or a notebook. Here each is told just the run folder and the stage.
    """
    from graphmech.training.trainer import SHUTDOWN_TIMEOUT_SECONDS, Rank, leave_process_group

    if processes == 1:
        yield Rank()
        return
    port = _free_port()
    children = [
        start_child("rank", folder, stage, device, port, number, stdout=subprocess.PIPE)
        for number in range(1, processes)
    ]
    try:
        # Torch's rendezvous would wait out its whole timeout for a rank that died on the way to it.
        for child in children:
            _wait_until_ready(child)
        yield Rank(0, port)
    except RuntimeError as error:  # as torch raises when a connection breaks
        if failure := _describe_failed_rank(children):
            raise GraphmechError(
                f"{failure}; `graphmech resume {folder}` goes on from the last checkpoint"
            ) from error
        raise
    finally:
        leave_process_group()
        # After an error here, the other ranks will never finish, so they are killed at once.
        seconds_to_finish = 0 if sys.exception() else SHUTDOWN_TIMEOUT_SECONDS
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(timeout=seconds_to_finish)
            child.kill()
            child.communicate()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))  # port 0 lets the system choose
        return probe.getsockname()[1]


def _wait_until_ready(child: Child) -> None:
    """Reads the child's output up to the line `READY`. Raises if the output ends without it."""
    assert child.stdout is not None
    for line in child.stdout:
        if line == READY:
            return
    raise RuntimeError("a rank did not start")


def _describe_failed_rank(children: Sequence[Child]) -> str | None:
    """Returns, for example, "DDP rank 2 exited with 1", or None if no rank has failed."""
    for number, child in enumerate(children, start=1):
        with suppress(subprocess.TimeoutExpired):
            if return_code := child.wait(timeout=1):
                return f"DDP rank {number} {describe_exit(return_code)}"
    return None
