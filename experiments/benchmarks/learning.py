"""Training to Local 0.98, beside the authors' recipe given five times as long.

    python -m experiments.benchmarks.learning

The budget was chosen on validation data. The clock covers the whole stage, with no callbacks.
"""

from datetime import timedelta
from statistics import median
from typing import Any

from lightning.pytorch.callbacks import Timer

from experiments.benchmarks.jobs import scratch_job
from experiments.benchmarks.measuring import save, seconds
from graphmech.measurements.accuracy.grades import accuracies
from graphmech.models.reasoner import Reasoner
from graphmech.store.weights import load_backbone
from graphmech.training.trainer import Rank

OURS = ("train.steps=900",)
BASELINE_TIME = 5


def train(recipe: str, seed: int, *overrides: str, limit: float | None = None) -> dict[str, Any]:
    with scratch_job(f"seed={seed}", "logger=csv", "callbacks=none", *overrides) as (job, log):
        if limit:  # `trainer.max_time` would interrupt the job, and leave no weights
            job.callbacks["backbone"].append(Timer(timedelta(seconds=limit)))
        taken = seconds(lambda: job.fit("backbone", Rank(), log))
        reasoner = Reasoner(load_backbone(job.folder, job.setup), job.setup.task)
        found = accuracies(
            job.setup.task, reasoner.with_answers(job.setup.source.examples("test", 2000))
        )
    steps, tokens = max(
        (key[1], n) for key, n in log.history.values.items() if key[2] == "train/tokens"
    )
    row = {"recipe": recipe, "seed": seed, "steps": steps, "tokens": int(tokens), "seconds": taken}
    return row | {name: found[name] for name in job.setup.task.grades}


if __name__ == "__main__":
    rows = [train("ours", seed, *OURS) for seed in (0, 1, 2)]
    limit = round(BASELINE_TIME * median(row["seconds"] for row in rows))
    # At their batch size a CPU makes only a few dozen steps in that time, so it gets small batches.
    small = ("train.rows=16", "trainer.accumulate_grad_batches=1", "train.steps=1000000")
    rows.append(train("authors", 0, "recipe=authors", *small, limit=limit))
    save("learning", rows)
