"""Training to Local 0.98, beside the authors' recipe given five times as long.

    python -m experiments.benchmarks.learning

The budget was chosen on validation data. The clock covers the whole stage, with no callbacks.
"""

import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from experiments.benchmarks.measuring import save, seconds
from graphmech.hydra_app import compose
from graphmech.metrics.accuracy import Accuracy
from graphmech.runs.folder import RunFolder
from graphmech.runs.setup import Setup
from graphmech.runs.stages import Stages
from graphmech.runs.tracking import tracking
from graphmech.runs.trainers import compute_settings
from graphmech.runs.weights import load_backbone

OURS = ("train.steps=900",)
BASELINE_TIME = 5


def train(recipe: str, seed: int, *overrides: str) -> dict[str, Any]:
    setup = Setup.create(compose([f"seed={seed}", "logger=csv", "callbacks=none", *overrides])[0])
    with tempfile.TemporaryDirectory() as path, compute_settings(setup.settings):
        folder = RunFolder(Path(path))
        with tracking(folder, setup.settings) as tracker:
            taken = seconds(lambda: Stages(folder, setup, tracker).train("backbone"))
        tally = Accuracy(setup.task)
        tally.measure(load_backbone(folder, setup), setup.source.examples("test", 2000))
    last = [row for row in tracker.rows if row["metric"] == "train/tokens"][-1]
    row = {
        "recipe": recipe,
        "seed": seed,
        "steps": last["step"],
        "tokens": int(last["value"]),
        "seconds": taken,
    }
    return row | {
        name: tally.compute()[f"accuracy/{name}"] for name in ("local", "shortest", "exist")
    }


if __name__ == "__main__":
    rows = [train("ours", seed, *OURS) for seed in (0, 1, 2)]
    limit = round(BASELINE_TIME * median(row["seconds"] for row in rows))
    # At their batch size a CPU makes only some twenty steps in that time, so it gets small batches.
    small = ("train.rows=16", "trainer.accumulate_grad_batches=1", "train.steps=1000000")
    rows.append(
        train("authors", 0, "recipe=authors", *small, f"trainer.max_time={{seconds:{limit}}}")
    )
    save("learning", rows)
