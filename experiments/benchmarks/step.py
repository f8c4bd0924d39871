"""One training step of the default job, in each precision, beside this machine's matrix-product rates.

python -m experiments.benchmarks.step [OVERRIDES]
"""

import sys
import time
from typing import Any

import torch
from lightning import Callback
from torch.utils.flop_counter import FlopCounterMode

from experiments.benchmarks.jobs import scratch_job
from experiments.benchmarks.measuring import save, seconds
from graphmech.store.weights import untrained_backbone
from graphmech.tasks.setup import Setup
from graphmech.training.datamodule import GraphDataModule
from graphmech.training.losses import NextTokenLoss
from graphmech.training.optimizer import MuonAdamW
from graphmech.training.trainer import Rank

STEPS, WARM_UP, ROUNDS = 110, 10, 3


class Stopwatch(Callback):
    """Splits the time between the step itself and all that happens between steps."""

    def __init__(self) -> None:
        self.marks: list[float] = []

    def on_train_batch_start(self, *args: Any) -> None:
        self.marks.append(time.perf_counter())

    on_train_batch_end = on_train_batch_start  # type: ignore[assignment]


def product_rate(dtype: torch.dtype) -> float:
    square = torch.randn(2048, 2048).to(dtype)
    return 2 * 2048**3 / min(seconds(lambda: square @ square) for _ in range(10))


def step_flops(setup: Setup, data: GraphDataModule) -> tuple[float, float]:
    """Of matrix products: outside attention, and in attention over the whole square that it computes."""
    model, settings = untrained_backbone(setup), setup.settings.model
    optimizer = MuonAdamW(model, setup.settings.train.optimizer)
    batches = [data.batches.backbone_batch(step, 0, 1.0) for step in range(WARM_UP, WARM_UP + 10)]
    with FlopCounterMode(display=False) as counter:
        for batch in batches:
            NextTokenLoss.chosen_by(setup.settings.train).of(model, batch).backward()
            optimizer.step()
    dense = sum(
        n for op, n in counter.get_flop_counts()["Global"].items() if "attention" not in str(op)
    )
    pairs = sum(batch.tokens.numel() * batch.tokens.shape[1] for batch in batches)
    return dense / len(batches), 12 * pairs * settings.d_model * settings.layers / len(batches)


def timed_step(overrides: list[str]) -> dict[str, Any]:
    fixed = [
        f"train.steps={STEPS}",
        "train.curriculum.until=0",
        "trainer.accelerator=cpu",
        "logger.mode=offline",
    ]
    stopwatch = Stopwatch()
    with scratch_job(*fixed, "callbacks=none", *overrides) as (job, log):
        job.callbacks["backbone"].append(stopwatch)
        job.fit("backbone", Rank(), log)
        rate, threads = product_rate(torch.float32), torch.get_num_threads()
        own_rate = rate if job.precision == "32-true" else product_rate(torch.bfloat16)
    spans = (
        torch.tensor(stopwatch.marks[2 * WARM_UP : -1], dtype=torch.float64)
        .diff()
        .view(-1, 2)
        .mean(0)
    )
    step, (dense, attention) = float(spans.sum()), step_flops(job.setup, job.data)
    return {
        "precision": job.precision,
        "threads": threads,
        "step_ms": 1000 * step,
        "machine_gflops": rate / 1e9,
        "step_gflops": (dense + attention) / step / 1e9,
        "share_of_machine": (dense + attention) / step / rate,
        "own_precision_gflops": own_rate / 1e9,
        "share_in_own_precision": (dense + attention) / step / own_rate,
        "share_without_attention": dense / step / rate,
        "data_and_logging_share": float(spans[1]) / step,
    }


if __name__ == "__main__":
    precisions = ("32-true", "auto") * ROUNDS
    save("step", [timed_step([f"trainer.precision={one}", *sys.argv[1:]]) for one in precisions])
