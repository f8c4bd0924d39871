"""The one DataModule, which serves both the backbone and the transcoders.

Each item of its datasets is a whole batch, and is computed from its index alone. So the DataLoaders
do no batching, and a resumed run only needs to start at a later index.
"""

import itertools
import math
import signal
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from graphmech.config.settings import TranscoderSettings
from graphmech.config.targets import users_errors
from graphmech.errors import GraphmechError
from graphmech.tasks import Setup
from graphmech.training.batches import BatchMaker
from graphmech.training.packing import Batch
from graphmech.training.reward import RewardPrompts

_GRAPHS_PER_FULL_SIZE_BATCH = 16
_MAX_GPU_WORKERS = 4
_WORKER_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
"""It is named, since under joblib the default is one that torch's workers cannot use."""


class BufferSample(NamedTuple):
    """A transcoder's batch. The module keeps a buffer of activations, and this says which to take."""

    refill: int
    """Which filling of the buffer to take them from, counting from 0."""
    token_indices: Int[Tensor, " token"]


class GraphDataModule(LightningDataModule):
    """Makes the batches of whichever module the Trainer is fitting."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.job_setup = setup  # `self.setup` is one of Lightning's hooks
        self.batches = BatchMaker.of(setup)

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        assert trainer is not None
        batches_per_step = trainer.accumulate_grad_batches
        sampler = _RemainingIndices(
            first=trainer.global_step * batches_per_step,
            total=trainer.max_steps * batches_per_step,
        )

        settings = self.job_setup.settings
        module_settings = trainer.lightning_module.settings
        if isinstance(module_settings, TranscoderSettings):
            samples = _TranscoderDataset(module_settings, settings.seed, trainer.global_rank)
            return DataLoader(samples, batch_size=None, sampler=sampler)

        on_gpu = trainer.strategy.root_device.type == "cuda"
        supervised_batches = settings.train.steps * batches_per_step
        workers = self._worker_count(on_gpu)
        return DataLoader(
            _BackboneDataset(self.batches, trainer.global_rank, supervised_batches, on_gpu),
            batch_size=None,
            sampler=sampler,
            num_workers=workers,
            pin_memory=on_gpu,
            worker_init_fn=_leave_ctrl_c_to_the_job,
            multiprocessing_context=_WORKER_START_METHOD if workers else None,
        )

    def _worker_count(self, on_gpu: bool) -> int:
        settings = self.job_setup.settings
        if settings.data.workers is not None:
            return settings.data.workers
        # Under a curriculum by mastery, a batch depends on the steps before it and cannot be made ahead.
        if on_gpu and not settings.train.curriculum.mastery:
            return min(_MAX_GPU_WORKERS, torch.get_num_threads())
        return 0

    def val_dataloader(self) -> DataLoader:
        """Returns a loader of one batch, which is the same at every validation."""
        batch = self.batches.full_size_batch(
            "val",
            rng_key=["val"],
            graphs=_GRAPHS_PER_FULL_SIZE_BATCH,
            max_queries=self.job_setup.settings.train.queries,
        )
        return DataLoader([batch], batch_size=None)  # type: ignore[arg-type]

    def activation_batches(self, max_queries: int, *rng_key: object) -> Iterator[Batch]:
        """Yields training batches without end, for the transcoders to gather activations from."""
        for index in itertools.count():
            yield self.batches.full_size_batch(
                "train", (*rng_key, index), _GRAPHS_PER_FULL_SIZE_BATCH, max_queries
            )

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Raises, in the main process, an error that `_BackboneDataset` returned in place of a batch."""
        if isinstance(batch, GraphmechError):
            raise batch
        return batch


def setup_of(trainer: Trainer) -> Setup:
    """Returns the settings, task and example source of the job that a Trainer is fitting."""
    return trainer.datamodule.job_setup  # type: ignore[attr-defined]


def _leave_ctrl_c_to_the_job(worker_id: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.excepthook = lambda *error: None  # or a batch that is cut off on its way prints a traceback


class _RemainingIndices(Sampler[int]):
    """Yields the indices of the batches still to come, where Lightning would replay them from 0.

    Its length is that of the whole stage, since Lightning counts the batches that are done as well.
    """

    def __init__(self, first: int, total: int) -> None:
        self.first = first
        self.total = total

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.first, self.total))

    def __len__(self) -> int:
        return self.total


class _BackboneDataset(Dataset[Batch | RewardPrompts | GraphmechError]):
    """The supervised batches, followed by the prompts of the reward steps."""

    def __init__(
        self, batches: BatchMaker, rank: int, supervised_batches: int, on_gpu: bool
    ) -> None:
        self.batches = batches
        self.rank = rank
        self.supervised_batches = supervised_batches
        self.on_gpu = on_gpu

    def __getitem__(self, index: int) -> Batch | RewardPrompts | GraphmechError:
        """Returns a batch, or else the error, which torch would bury in its worker's traceback."""
        try:
            with users_errors():
                if index >= self.supervised_batches:
                    return self.batches.reward_prompts(index, self.rank)
                progress = index / self.supervised_batches
                batch = self.batches.backbone_batch(index, self.rank, progress)
        except GraphmechError as error:
            return error
        return batch.in_few_shapes() if self.on_gpu else batch


class _TranscoderDataset(Dataset[BufferSample]):
    """Random tokens of the activation buffer, which is refilled once it has been used enough."""

    def __init__(self, settings: TranscoderSettings, seed: int, rank: int) -> None:
        self.settings = settings
        self.seed = seed
        self.rank = rank

    def __getitem__(self, index: int) -> BufferSample:
        settings = self.settings
        draws_per_refill = settings.buffer_reuse * settings.buffer_tokens
        batches_per_refill = math.ceil(draws_per_refill / settings.batch_tokens)
        rng = np.random.default_rng([self.seed, index, self.rank])
        token_indices = rng.integers(settings.buffer_tokens, size=settings.batch_tokens)
        return BufferSample(index // batches_per_refill, torch.from_numpy(token_indices))
