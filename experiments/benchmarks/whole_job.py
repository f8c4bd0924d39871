"""The default job and a sweep of smoke jobs, in turn with another checkout's, and the command's start.

    python -m experiments.benchmarks.whole_job FOLDER [CHECKOUT]

Five seeds run in float32, and the first again in the default precision.
Our five are kept in FOLDER/0, FOLDER/1 and so on.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from experiments.benchmarks.measuring import save, time_command
from experiments.catalog import ROOT
from graphmech.store.folder import RunFolder

SEEDS = range(5)
SMOKE_JOBS, SMOKE_ROUNDS = 4, 3
FIGURES = (
    "accuracy/local accuracy/shortest accuracy/world_solver transcoder/fvu transcoder/l0 "
    "transcoder/top1_agreement transcoder/top1_agreement_control circuit/replacement merging/se "
    "merging/precision merging/chance merging/untrained/se merging/traces causal/context_reliance "
    "causal/selected_ablation/free causal/random_ablation/free"
)
QUICK = {
    "--help": True,
    "graph.densty=0.5": False,
    "graph.density=2": False,
    "data.edge_drop=0": False,
}


def jobs(out: Path, checkouts: dict[str, Path]) -> Iterator[dict[str, Any]]:
    for precision, seed in [*(("32-true", seed) for seed in SEEDS), ("auto", SEEDS[0])]:
        for code, checkout in checkouts.items():
            is_kept = (code, precision) == ("ours", "32-true")
            folder = RunFolder(out / (str(seed) if is_kept else f"{code}_{precision}_{seed}"))
            words = f"seed={seed}", f"trainer.precision={precision}", f"out={folder.path}"
            timed = time_command(*words, checkout=checkout)
            yield (
                {"code": code, "precision": precision, "seed": seed, **timed._asdict()}
                | {f"{stage}_seconds": spent for stage, spent in folder.status().seconds.items()}
                | {name: folder.metrics()[name] for name in FIGURES.split()}
            )


def smoke_sweeps(out: Path, checkouts: dict[str, Path]) -> Iterator[dict[str, Any]]:
    for number in range(SMOKE_ROUNDS):
        for code, checkout in checkouts.items():
            folder = out / f"{code}_smoke_{number}"
            sweep = ("-m", "experiment=smoke", f"seed=range({SMOKE_JOBS})", f"out={folder}")
            taken = time_command(*sweep, checkout=checkout)[0]
            yield {"code": code, "jobs": SMOKE_JOBS, "seconds_per_job": taken / SMOKE_JOBS}


def starts() -> Iterator[dict[str, Any]]:
    for typed, succeeds in QUICK.items():
        taken = median(time_command(typed, succeeds=succeeds)[0] for _ in range(3))
        yield {"command": typed, "seconds": taken}


if __name__ == "__main__":
    checkouts = {"ours": ROOT} | ({"other": Path(sys.argv[2])} if sys.argv[2:] else {})
    save("startup", list(starts()))
    save("smoke_sweep", list(smoke_sweeps(Path(sys.argv[1]), checkouts)))
    rows = []
    for row in jobs(Path(sys.argv[1]), checkouts):  # each takes minutes, so a stop keeps the rest
        rows.append(row)
        save("whole_job", rows)
