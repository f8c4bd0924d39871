"""The one DataModule behind both training stages."""

import math
import signal
import sys
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from graphmech.config.settings import TranscoderSettings
from graphmech.config.targets import users_errors
from graphmech.errors import GraphmechError
from graphmech.tasks import Setup
from graphmech.training.batches import BatchMaker
from graphmech.training.packing import Batch
from graphmech.training.reward import RewardPrompts

_PLAIN_ROWS = 16
_GPU_WORKERS = 4
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
"""Named, since under joblib the default is one that torch's workers cannot use."""


class Draw(NamedTuple):
    """A transcoder batch: tokens picked from one refill of the activation buffer."""

    refill: int
    picks: Int[Tensor, " token"]


class GraphDataModule(LightningDataModule):
    """It serves whichever module the Trainer holds."""

    def __init__(self, job: Setup) -> None:
        super().__init__()
        self.job, self.batches = job, BatchMaker.of(job)

    def activation_batches(self, queries: int, *stream: object) -> Iterator[Batch]:
        for index in count():
            yield self.batches.plain_batch("train", (*stream, index), _PLAIN_ROWS, queries)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, GraphmechError):
            raise batch
        return batch

    def val_dataloader(self) -> DataLoader:
        queries = self.job.settings.train.queries
        batch = self.batches.plain_batch("val", ["val"], _PLAIN_ROWS, queries)
        return DataLoader([batch], None)  # type: ignore[arg-type]

    def train_dataloader(self) -> DataLoader:
        trainer, settings = self.trainer, self.job.settings
        assert trainer is not None
        per_step, rank = trainer.accumulate_grad_batches, trainer.global_rank
        # Lightning would replay a resumed loader from its first batch.
        indices = _Remaining(trainer.global_step * per_step, trainer.max_steps * per_step)
        if isinstance(stage := trainer.lightning_module.settings, TranscoderSettings):
            return DataLoader(_Draws(stage, settings.seed, rank), None, sampler=indices)
        workers, on_gpu = settings.data.workers, trainer.strategy.root_device.type == "cuda"
        if workers is None:
            can_work_ahead = on_gpu and not settings.train.curriculum.mastery
            workers = min(_GPU_WORKERS, torch.get_num_threads()) if can_work_ahead else 0
        dataset = _Batches(self.batches, rank, settings.train.steps * per_step, on_gpu)
        return DataLoader(
            dataset,
            None,
            sampler=indices,
            num_workers=workers,
            pin_memory=on_gpu,
            worker_init_fn=_leave_ctrl_c_to_the_job,
            multiprocessing_context=_START_METHOD if workers else None,
        )


def _leave_ctrl_c_to_the_job(worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.excepthook = lambda *error: None  # or a batch that is cut off on its way prints a traceback


class _Remaining(Sampler[int]):
    """Yields the batches still to come, but has the whole length: Lightning counts those done."""

    def __init__(self, first: int, total: int) -> None:
        self.first, self.total = first, total

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.first, self.total))

    def __len__(self) -> int:
        return self.total


class _Batches(Dataset[Batch | RewardPrompts | GraphmechError]):
    def __init__(self, batches: BatchMaker, rank: int, total: int, on_gpu: bool) -> None:
        """The first `total` batches are demonstrations, and any after those are prompts for a reward."""
        self.batches, self.rank, self.total, self.on_gpu = batches, rank, total, on_gpu

    def __getitem__(self, index: int) -> Batch | RewardPrompts | GraphmechError:
        """An error is returned, since torch would bury a raised one in its worker's traceback."""
        try:
            with users_errors():
                if index >= self.total:
                    return self.batches.reward_prompts(index, self.rank)
                batch = self.batches.backbone_batch(index, self.rank, index / self.total)
        except GraphmechError as error:
            return error
        return batch.in_few_shapes() if self.on_gpu else batch


class _Draws(Dataset[Draw]):
    def __init__(self, settings: TranscoderSettings, seed: int, rank: int) -> None:
        self.settings, self.seed, self.rank = settings, seed, rank

    def __getitem__(self, index: int) -> Draw:
        size, batch = self.settings.buffer_tokens, self.settings.batch_tokens
        rng = np.random.default_rng([self.seed, index, self.rank])
        per_refill = math.ceil(self.settings.buffer_reuse * size / batch)
        return Draw(index // per_refill, torch.from_numpy(rng.integers(size, size=batch)))
