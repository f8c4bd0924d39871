"""Run the sweeps behind docs/results.md, keep their tables and redraw their figures.

    python -m experiments.reproduce [SWEEP ...] [--estimate]

Each sweep gets one core. Run it again to carry on from wherever it stopped.
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from experiments.catalog import ROOT, SWEEP_CONFIGS, SWEEPS, Sweep
from experiments.redraw import redraw
from graphmech.launch.planning import usable_core_count


def in_order(names: Sequence[str]) -> list[Sweep]:
    """With the sweeps whose models they reuse. Those go first, and then the longest."""
    reused = {earlier for name in names if (earlier := SWEEPS[name].after)}
    return sorted(
        (SWEEPS[name] for name in dict.fromkeys([*names, *reused])),
        key=lambda sweep: (sweep.name not in reused, bool(sweep.after), -sweep.minutes_left()),
    )


def minutes_needed(sweeps: Sequence[Sweep], workers: int) -> float:
    free_at = [0.0] * workers
    ends: dict[str | None, float] = {None: 0.0}
    for sweep in sweeps:
        free_at.sort()
        free_at[0] = ends[sweep.name] = max(free_at[0], ends[sweep.after]) + sweep.minutes_left()
    return max(free_at)


def finish(sweep: Sweep, earlier: Future[bool] | None) -> bool:
    if earlier is not None and not earlier.result():
        print(f"{sweep.name}: not run, since {sweep.after} did not finish", flush=True)
        return False
    if sweep.minutes_left():
        fresh = ["--config-dir", str(SWEEP_CONFIGS), f"experiment={sweep.name}", "threads=1"]
        arguments = ["resume", str(sweep.folder.path)] if sweep.folder.exists() else fresh
        log = sweep.folder.path.with_suffix(".log")
        with log.open("a") as output:
            command = [sys.executable, "-m", "graphmech", *arguments]
            if subprocess.run(command, cwd=ROOT, stdout=output, stderr=output).returncode:
                print(f"{sweep.name}: did not finish; see {log}", flush=True)
                return False
    sweep.collect()
    print(f"{sweep.name}: done", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sweeps", nargs="*", help=f"all, if none is named: {', '.join(SWEEPS)}")
    parser.add_argument("--estimate", action="store_true", help="say how long it takes, and stop")
    parser.add_argument(
        "--cores", type=int, default=usable_core_count(), help="how many sweeps run at once"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.sweeps if name not in SWEEPS]:
        parser.error(f"there is no sweep {unknown[0]}; choose from {', '.join(SWEEPS)}")
    if arguments.cores < 1:
        parser.error("--cores must be at least 1")
    sweeps = in_order(arguments.sweeps or list(SWEEPS))
    for sweep in sweeps:
        print(f"{sweep.name:30}{sweep.minutes_left():4.0f} core-minutes")
    minutes = minutes_needed(sweeps, arguments.cores)
    print(f"About {minutes:.0f} minutes with --cores {arguments.cores}.", flush=True)
    if arguments.estimate:
        return
    pool = ThreadPoolExecutor(arguments.cores)
    started: dict[str | None, Future[bool]] = {}
    try:
        for sweep in sweeps:
            started[sweep.name] = pool.submit(finish, sweep, started.get(sweep.after))
        finished = [future.result() for future in started.values()]
    except KeyboardInterrupt:
        sys.exit("Interrupted; run the same command to carry on.")
    finally:
        pool.shutdown(cancel_futures=True)
    redraw()
    sys.exit(not all(finished))


if __name__ == "__main__":
    main()
