"""The one DataModule behind both training stages."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from graphmech.settings import Settings
from graphmech.tasks.example import Example
from graphmech.tasks.source import ExampleSource
from graphmech.training.batches import BatchMaker
from graphmech.training.packing import Batch

Stage = Literal["backbone", "transcoder"]

_ACTIVATION_ROWS = 16
_GPU_WORKERS = 4


class Draw(NamedTuple):
    """A transcoder batch: tokens picked from one filling of the activation buffer."""

    filling: int
    picks: Int[Tensor, " token"]


class GraphDataModule(LightningDataModule):
    def __init__(self, source: ExampleSource, settings: Settings) -> None:
        super().__init__()
        self.source, self.settings, self.task = source, settings, source.task
        self.batches = BatchMaker(source, settings.train)
        self.stage: Stage = "backbone"
        self.first_step = 0
        self._validation: list[Example] = []

    def begin(self, stage: Stage, first_step: int = 0) -> None:
        """Choose what `train_dataloader` serves. Lightning would replay a resumed loader from 0."""
        self.stage, self.first_step = stage, first_step

    def validation(self, examples: int) -> list[Example]:
        """This rank's share of the first so many validation examples."""
        if len(self._validation) < examples:
            self._validation = self.source.examples("val", examples)
        assert self.trainer is not None
        return self._validation[self.trainer.global_rank : examples : self.trainer.world_size]

    def activation_batches(self, *stream: object) -> Iterator[Batch]:
        queries = self.settings.transcoder.queries
        for index in count():
            yield self.batches.activation_batch((*stream, index), _ACTIVATION_ROWS, queries)

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        assert trainer is not None
        per_step, on_gpu = (
            trainer.accumulate_grad_batches,
            trainer.strategy.root_device.type == "cuda",
        )
        indices = _Remaining(self.first_step * per_step, trainer.max_steps * per_step)
        if self.stage == "transcoder":
            return DataLoader(_Draws(self.settings, trainer.global_rank), None, sampler=indices)
        workers = self.settings.data.workers
        if workers is None:
            workers = min(_GPU_WORKERS, torch.get_num_threads()) if on_gpu else 0
        dataset = _Batches(self.batches, trainer.global_rank, indices.total)
        return DataLoader(dataset, None, sampler=indices, num_workers=workers, pin_memory=on_gpu)


class _Remaining(Sampler[int]):
    """Yields the batches still to come, but has the whole length: Lightning counts those done."""

    def __init__(self, first: int, total: int) -> None:
        self.first, self.total = first, total

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.first, self.total))

    def __len__(self) -> int:
        return self.total


class _Batches(Dataset[Batch]):
    def __init__(self, batches: BatchMaker, rank: int, total: int) -> None:
        self.batches, self.rank, self.total = batches, rank, total

    def __getitem__(self, index: int) -> Batch:
        return self.batches.backbone_batch(index, self.rank, index / self.total)


class _Draws(Dataset[Draw]):
    def __init__(self, settings: Settings, rank: int) -> None:
        self.seed, self.rank, self.settings = settings.seed, rank, settings.transcoder

    def __getitem__(self, index: int) -> Draw:
        size, batch = self.settings.buffer_tokens, self.settings.batch_tokens
        rng = np.random.default_rng([self.seed, index, self.rank])
        per_filling = math.ceil(self.settings.buffer_reuse * size / batch)
        return Draw(index // per_filling, torch.from_numpy(rng.integers(size, size=batch)))
