"""The command in a process of its own, forked from one that has imported torch already."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from graphmech import cli

_CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
_CONTEXT = multiprocessing.get_context("forkserver" if _CAN_FORK else "spawn")
_CONTEXT.set_forkserver_preload(["graphmech.launch.sweep", "graphmech.launch.pipeline", "seaborn"])


def _main(arguments, cwd, streams):
    for descriptor in (1, 2):
        os.dup2(os.open(Path(streams, str(descriptor)), os.O_WRONLY | os.O_CREAT), descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    os.chdir(cwd)
    sys.argv[1:] = arguments
    cli.main()


class Forked:
    """It has what the tests use of `subprocess.Popen`."""

    def __init__(self, *arguments, cwd="."):
        self._streams = TemporaryDirectory()
        asked = list(map(str, arguments)), cwd, self._streams.name
        self._process = _CONTEXT.Process(target=_main, args=asked)
        self._process.start()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()

    def communicate(self):
        self._process.join(600)
        self.stdout, self.stderr = (Path(self._streams.name, n).read_text("utf-8") for n in "12")
        return self.stdout, self.stderr


def forked_command(*arguments, cwd="."):
    process = Forked(*arguments, cwd=cwd)
    process.communicate()
    return process
