"""Checkpoints from which a stage resumes exactly: whole, finite, and free of pickled code."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, Timer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from graphmech.config.settings import TrainSettings
from graphmech.errors import GraphmechError, OutOfTime
from graphmech.store import RunFolder, write_atomically
from graphmech.store.weights import read_checkpoint, save_tensors
from graphmech.training.loggers import HistoryLogger
from graphmech.training.stage import is_logged


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_atomically(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class ResumePoint(ModelCheckpoint):
    """Saves once all of a step is in the history, since a resumed run logs nothing more for it.

    An interruption saves nothing: it may come halfway through an update.
    """

    def __init__(self, path: Path, every: int, max_time: Any = None) -> None:
        """`max_time` is the Trainer's argument. There it would end the stage as if it were done."""
        super().__init__(
            path.parent, path.stem, every_n_train_steps=1, enable_version_counter=False
        )
        self.every, self._waiting = every, False
        self._timer, self._out_of_time = max_time and Timer(max_time), False

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if self._timer:
            self._timer.on_train_start(trainer, module)

    def state_dict(self) -> dict[str, Any]:
        return {}  # its own holds only paths, which would tie the folder to one place

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if (batch_idx + 1) % trainer.accumulate_grad_batches:
            return
        if self._timer:
            self._out_of_time = trainer.strategy.broadcast((self._timer.time_remaining() or 0) <= 0)
        if self._out_of_time or trainer.global_step % self.every == 0:
            interval = trainer.enable_validation and trainer.val_check_batch
            self._waiting = True
            if not interval or (batch_idx + 1) % interval:
                self.on_validation_end(trainer, module)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if self._waiting and not trainer.should_stop and trainer.global_step < trainer.max_steps:
            pending = trainer.logged_metrics if is_logged(trainer, trainer.global_step) else {}
            for logger in trainer.loggers:
                if isinstance(logger, HistoryLogger):
                    logger.write(pending, trainer.global_step)
            super().on_train_batch_end(trainer, module, None, None, 0)
            if self._out_of_time:
                raise OutOfTime(
                    f"trainer.max_time ran out at {module.stage} step {trainer.global_step:,} of "
                    f"{trainer.max_steps:,}; `graphmech resume FOLDER` goes on from there"
                )
        self._waiting = False


class DivergenceGuard(Callback):
    """Stops the job before weights that are not finite are measured or saved."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *args: Any) -> None:
        if is_logged(trainer, trainer.global_step):
            self._check(module, [trainer.callback_metrics.get("train/loss", outputs["loss"])])

    def on_validation_start(self, trainer: Trainer, module: Any, *args: Any) -> None:
        self._check(module, module.parameters())

    on_save_checkpoint = on_train_end = on_validation_start  # type: ignore[assignment]

    def _check(self, module: Any, tensors: Iterable[torch.Tensor]) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise GraphmechError(
                f"the {module.stage} loss diverged by step {module.global_step}, and the last good "
                f"checkpoint is kept; start a new run with a lower {module.rate_keys}"
            )


class Snapshots(Callback):
    """Keeps the backbone's weights every `train.keep_every` steps, before a reward, and at the end."""

    def __init__(self, folder: RunFolder, train: TrainSettings) -> None:
        self.folder, self.train = folder, train

    def on_train_batch_end(self, trainer: Trainer, module: Any, *args: Any) -> None:
        step, every = trainer.global_step, self.train.keep_every
        if step == self.train.steps or (every and step % every == 0):
            self.on_train_end(trainer, module)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.on_train_batch_end(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            save_tensors(self.folder.snapshot(trainer.global_step), module.model.state_dict())
