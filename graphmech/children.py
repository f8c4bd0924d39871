"""Processes that do part of a command's work, and end when it does."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from graphmech.config.targets import trusted_path


def start_child(*arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    """It imports from where this process does, and so never from a run folder."""
    command = [sys.executable, "-P", "-m", "graphmech.launch.worker", *map(str, arguments)]
    package = str(Path(__file__).resolve().parents[1])
    paths = os.pathsep.join([*map(os.path.abspath, trusted_path()), package])
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": paths},
        start_new_session=True,  # so that Ctrl-C reaches the parent alone
        **options,
    )


def exit_with_parent() -> None:
    """Its end of our standard input closes when it dies, even by SIGKILL."""

    def wait() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def cause_of_death(code: int) -> str:
    return (
        f"was killed by signal {-code}, as for want of memory"
        if code < 0
        else f"exited with {code}"
    )
