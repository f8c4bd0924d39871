"""Does a preset leave its smallest graphs in time, whatever the seed? Each run stops once it has.

    python -m experiments.benchmarks.first_levels PRESET [OVERRIDES]

A level counts only if the model masters it, and not if the curriculum's deadline pushes it on.
"""

import sys
from typing import Any

from lightning import Callback, Trainer

from experiments.benchmarks.jobs import scratch_job
from experiments.benchmarks.measuring import save
from graphmech.training.batches import BatchMaker
from graphmech.training.trainer import Rank

SEEDS = range(201, 221)
LEVELS, MOST_STEPS = 2, 800
_NO_DEADLINE = "train.curriculum.until=1"


class _StopOnceThrough(Callback):
    def __init__(self, batches: BatchMaker) -> None:
        self.batches = batches

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if len(self.batches.mastered) >= LEVELS or trainer.global_step >= MOST_STEPS:
            trainer.should_stop = True


def steps_to_master(seed: int, *overrides: str) -> int | None:
    """Returns the step at which the first levels are mastered, or None if they are not in time."""
    quiet = ("logger=csv", "callbacks=none", "threads=1", "trainer.enable_progress_bar=false")
    with scratch_job(f"seed={seed}", _NO_DEADLINE, *quiet, *overrides) as (job, log):
        job.callbacks["backbone"].append(_StopOnceThrough(job.data.batches))
        job.fit("backbone", Rank(), log)
        mastered = job.data.batches.mastered
    return mastered[LEVELS - 1] if len(mastered) >= LEVELS else None


if __name__ == "__main__":
    preset, *overrides = sys.argv[1:]
    rows = [
        {"seed": seed, "step": steps_to_master(seed, f"experiment={preset}", *overrides)}
        for seed in SEEDS
    ]
    save("_".join(["first_levels", preset, *overrides]), rows)
