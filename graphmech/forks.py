"""Work on several cores at once, in copies of this process.

Measuring a small model is much Python and short operations, so neither torch's threads nor Python's
gain much. A fork starts at once and holds all that its parent has worked out. Each uses one
thread, so its results do not depend on what runs beside it.
"""

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, Self, TypeVar

import torch
from tqdm import tqdm

from graphmech.children import cause_of_death
from graphmech.errors import GraphmechError

T = TypeVar("T")
_MOST_PROCESSES, _WIDEST_MODEL = 4, 256


def processes_for(d_model: int = 0) -> int:
    """How many should share this process's threads. Only Linux forks safely, and only without CUDA."""
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if not can_fork or d_model > _WIDEST_MODEL or torch.cuda.is_available():
        return 1
    return min(torch.get_num_threads(), _MOST_PROCESSES)


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Fork(Generic[T]):
    """Runs `work` whenever it is asked, and ends with its `with` block or its parent."""

    def __init__(self, work: Callable[..., T]) -> None:
        if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
            libc.malloc_trim(0)  # or each fork would fill its own copy of what training has freed
        self.pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(work, theirs, os.getpid()), daemon=True
        )
        self._process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()

    def ask(self, *arguments: Any) -> None:
        with self._alive():
            self.pipe.send_bytes(pickle.dumps(arguments))

    def answer(self) -> T:
        """Waits for it, and raises what the work did."""
        with self._alive():
            result, error = pickle.loads(self.pipe.recv_bytes())
        if error:
            raise error
        return result

    @contextmanager
    def _alive(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            self._process.join()
            cause = cause_of_death(self._process.exitcode or 0)
            raise GraphmechError(
                f"a process that shared the work {cause}; resume the job, or start it with threads=1"
            ) from None


def _serve(work: Callable[..., Any], pipe: Connection, parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent decides what they mean
        signal.signal(number, signal.SIG_IGN)
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    tqdm.set_lock(threading.RLock())  # a fork that is killed must hold no lock of its parent's
    while True:
        arguments = pickle.loads(pipe.recv_bytes())
        try:
            answer = pickle.dumps((work(*arguments), None))
        except Exception as error:
            error.add_note(traceback.format_exc())
            answer = pickle.dumps((None, error))
        pipe.send_bytes(answer)


def side_by_side(
    works: Sequence[Callable[[], T]], processes: int, when_done: Callable[[], Any] = lambda: None
) -> list[T]:
    """Their results in order. They also start in order, so put the longest first."""
    results: dict[int, T] = {}
    if min(processes, len(works)) < 2:
        for number, work in enumerate(works):
            results[number] = work()
            when_done()
    with ExitStack() as stack:
        waiting = list(range(len(results), len(works)))
        free = [stack.enter_context(Fork(lambda n: works[n]())) for _ in waiting[:processes]]
        busy: dict[Any, tuple[Fork[T], int]] = {}
        while waiting or busy:
            while waiting and free:
                fork, number = free.pop(), waiting.pop(0)
                fork.ask(number)
                busy[fork.pipe] = fork, number
            for fork, number in map(busy.pop, wait(list(busy))):
                results[number] = fork.answer()
                free.append(fork)
                when_done()
    return [results[number] for number in range(len(works))]
