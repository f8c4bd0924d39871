"""Processes that do part of a command's work, and end when it does."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from graphmech.config.targets import trusted_path

_PARENT = "GRAPHMECH_PARENT"


def start_child(*arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    """It imports from where this process does, and so never from a run folder."""
    command = [sys.executable, "-P", "-m", "graphmech.launch.worker", *map(str, arguments)]
    package = str(Path(__file__).resolve().parents[1])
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
    return (
        f"was killed by signal {-code}, as for want of memory"
        if code < 0
        else f"exited with {code}"
    )
