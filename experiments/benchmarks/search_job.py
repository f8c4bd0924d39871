"""Whole jobs that search deep, in turn with the default job.

python -m experiments.benchmarks.search_job FOLDER [PRESET ...]
"""

import sys
from pathlib import Path

from experiments.benchmarks.measuring import save, time_command
from graphmech.store.folder import RunFolder

PRESETS = ("search_latent", "search_rewarded")

if __name__ == "__main__":
    jobs: dict[str, list[str]] = {"default": []}
    jobs |= {name: [f"experiment={name}"] for name in sys.argv[2:] or PRESETS}
    rows = []
    for job, overrides in jobs.items():
        folder = RunFolder(Path(sys.argv[1], job))
        timed = time_command(*overrides, f"out={folder.path}")
        figures = {name: folder.metrics()[name] for name in ("accuracy/task", "program/confirmed")}
        stages = {f"{stage}_seconds": spent for stage, spent in folder.status().seconds.items()}
        rows.append({"job": job, **timed._asdict(), **figures, **stages})
    save("search_job", rows)
