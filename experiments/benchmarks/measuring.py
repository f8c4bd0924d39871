"""Clocks, memory gauges and result tables."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, TypeVar

import pandas
import psutil

from experiments.catalog import RESULTS, ROOT
from graphmech.store.files import write_table

T = TypeVar("T")
_RSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def peak_mb() -> float:
    import resource  # which Windows lacks, and the tests import this module

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_PER_MB


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


class Timed(NamedTuple):
    seconds: float
    peak_mb: float
    """Of all its processes together, with the memory that they share counted once."""
    program_seconds: float | None
    """Until it first printed a program."""


def time_command(*arguments: object, succeeds: bool = True, checkout: Path = ROOT) -> Timed:
    """One `graphmech` command, with the code in `checkout`."""
    command = [sys.executable, "-P", "-m", "graphmech", *map(str, arguments)]
    environment = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    environment["PYTHONPATH"] = str(checkout.resolve())
    started, peak = time.perf_counter(), 0.0
    process = psutil.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )

    def listen() -> tuple[float, float | None]:
        headings = (line for line in process.stdout if line.startswith(b"The model's program"))
        printed = [time.perf_counter() - started for _ in headings]
        process.wait()
        return time.perf_counter() - started, min(printed, default=None)

    with ThreadPoolExecutor(1) as pool:
        heard = pool.submit(listen)
        while wait([heard], 1).not_done:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(_megabytes(one) for one in family))
    if (process.returncode == 0) != succeeds:
        raise RuntimeError(f"{' '.join(command)} ended with status {process.returncode}")
    return Timed(heard.result()[0], peak, heard.result()[1])


def _megabytes(process: psutil.Process) -> float:
    memory = process.memory_full_info()
    return getattr(memory, "pss", memory.rss) / 2**20


def save(name: str, rows: Sequence[dict[str, Any]]) -> None:
    rounded = [
        {
            key: float(f"{value:.4g}") if isinstance(value, float) else value
            for key, value in row.items()
        }
        for row in rows
    ]
    write_table(RESULTS / f"{name}.csv", rounded)
    print(pandas.DataFrame(rounded).to_string(index=False))
