"""A whole job that searches deep, in turn with the default job.

python -m experiments.benchmarks.search_job FOLDER [WAY]
"""

import sys
from pathlib import Path

from experiments.benchmarks.measuring import save, time_command
from graphmech.store.folder import RunFolder

if __name__ == "__main__":
    way, rows = [*sys.argv, "looped"][2], []
    for job, words in {"default": (), way: ("experiment=search", f"way={way}")}.items():
        folder = RunFolder(Path(sys.argv[1], job))
        timed = time_command(*words, f"out={folder.path}")
        found = {name: folder.metrics()[name] for name in ("accuracy/task", "program/confirmed")}
        stages = {f"{stage}_seconds": spent for stage, spent in folder.status().seconds.items()}
        rows.append({"job": job, **timed._asdict(), **found, **stages})
    save("search_job", rows)
