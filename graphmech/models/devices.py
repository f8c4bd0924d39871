"""Where a model runs: on which device, and on several cores at once in copies of this process.

Measuring a small model is much Python and short operations, so neither torch's threads nor Python's
gain much. A fork starts at once and holds all that its parent has worked out. Each uses one
thread, so its results do not depend on what runs beside it.
"""

import ctypes
import multiprocessing
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from tqdm import tqdm

from graphmech.errors import GraphmechError

Device = str | torch.device | None


def checked_device(asked: Device) -> torch.device:
    """None is the CPU: a GPU is taken only when it is asked for."""
    try:
        device = torch.device(asked or "cpu")
    except RuntimeError:
        raise GraphmechError(f"{asked} is no device; use cpu, cuda or cuda:N") from None
    if device.type not in ("cpu", "cuda"):
        raise GraphmechError(f"graphmech does not run on {device.type}; use cpu or cuda")
    if device.type == "cuda" and (device.index or 0) >= (gpus := torch.cuda.device_count()):
        raise GraphmechError(f"there is no {device}, since torch sees {gpus} GPUs; use cpu")
    return device


T = TypeVar("T")
_MOST_PROCESSES, _WIDEST_MODEL = 4, 256
_DIE_WITH_PARENT = 1
"""Linux's PR_SET_PDEATHSIG."""
_inherited: list[Callable[[], Any]] = []


def processes_for(d_model: int = 0) -> int:
    """How many forks can share this process's threads. Only Linux forks safely, and only without CUDA."""
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if not can_fork or d_model > _WIDEST_MODEL or torch.cuda.is_available():
        return 1
    return min(torch.get_num_threads(), _MOST_PROCESSES)


@contextmanager
def started(works: Sequence[Callable[[], T]], forks: int) -> Iterator[Iterator[T]]:
    """Their results in order. With no forks, each is worked out here when it is asked for."""
    if not (forks := min(forks, len(works))):
        yield (work() for work in works)
        return
    if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)  # or each fork would fill its own copy of what training has freed
    others, threads = multiprocessing.active_children(), torch.get_num_threads()
    with ProcessPoolExecutor(
        forks, multiprocessing.get_context("fork"), _settle_in, (works,)
    ) as pool:
        try:
            torch.set_num_threads(max(1, threads - forks))
            yield map(pickle.loads, pool.map(_work, range(len(works))))
        except BaseException as error:
            for fork in {*multiprocessing.active_children()}.difference(others):
                fork.kill()
            if not isinstance(error, BrokenExecutor):
                raise
            raise GraphmechError(
                "a process that shared the work was killed, as for want of memory; resume the job, "
                "or start it with threads=1"
            ) from None
        finally:
            torch.set_num_threads(threads)


def side_by_side(works: Sequence[Callable[[], T]], processes: int) -> list[T]:
    """They start in order, so put the longest first."""
    with started(works, processes if min(processes, len(works)) > 1 else 0) as results:
        return list(results)


def _settle_in(works: Sequence[Callable[[], Any]]) -> None:
    ctypes.CDLL(None).prctl(_DIE_WITH_PARENT, signal.SIGKILL)
    # The parent decides what these mean. submitit's handler would have each fork requeue the job.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    tqdm.set_lock(threading.RLock())  # a fork that is killed must hold no lock of its parent's
    _inherited[:] = works


def _work(number: int) -> bytes:
    """As plain bytes, since torch would hand tensors over in shared memory."""
    return pickle.dumps(_inherited[number]())
