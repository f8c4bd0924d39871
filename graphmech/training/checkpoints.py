"""Saves training as it goes, so that a stage can resume exactly.

`ResumePoint` decides when the one checkpoint is written, `AtomicCheckpoints` writes it, and
`DivergenceGuard` keeps weights that are not finite out of it. `Snapshots` is separate: it keeps the
model's weights at earlier steps, to be measured later.
"""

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
from graphmech.training.stage import StageModule, completes_a_step, is_logging_step


class AtomicCheckpoints(TorchCheckpointIO):
    """Writes a checkpoint whole or not at all, and reads one without running pickled code."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_atomically(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class ResumePoint(ModelCheckpoint):
    """Overwrites one checkpoint every so many steps, and when the job runs out of time.

    A resumed run logs nothing more for the step that it starts from. So the save waits for the step's
    validation, if there is one, and first writes all the step's metrics to the history.

    An interruption saves nothing, since it may come halfway through an update.
    """

    def __init__(self, path: Path, every: int, max_time: Any = None) -> None:
        """Takes `max_time` over from the Trainer, which would end the stage as if it were done."""
        # The base class is set to save at every step, and is only called when a save is due.
        super().__init__(
            dirpath=path.parent,
            filename=path.stem,
            every_n_train_steps=1,
            enable_version_counter=False,
        )
        self.every = every
        self._timer = Timer(max_time) if max_time else None
        self._is_out_of_time = False
        self._is_save_due = False

    def state_dict(self) -> dict[str, Any]:
        return {}  # the base class would store paths, which tie the folder to one place

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if self._timer is not None:
            self._timer.on_train_start(trainer, module)

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not completes_a_step(trainer, batch_idx):
            return
        if self._timer is not None:
            seconds_left = self._timer.time_remaining() or 0
            self._is_out_of_time = trainer.strategy.broadcast(seconds_left <= 0)
        if self._is_out_of_time or trainer.global_step % self.every == 0:
            self._is_save_due = True
            if not _validation_follows(trainer, batch_idx):
                self._save_if_due(trainer, module)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self._save_if_due(trainer, module)

    def _save_if_due(self, trainer: Trainer, module: StageModule) -> None:
        """Saves the checkpoint if one is due, and then raises if the time is up."""
        is_stage_over = trainer.should_stop or trainer.global_step >= trainer.max_steps
        if self._is_save_due and not is_stage_over:
            _write_history(trainer)
            # This hook is where the base class writes its file.
            super().on_train_batch_end(trainer, module, outputs=None, batch=None, batch_idx=0)
            if self._is_out_of_time:
                raise OutOfTime(
                    f"trainer.max_time ran out at {module.stage} step {trainer.global_step:,} of "
                    f"{trainer.max_steps:,}; `graphmech resume FOLDER` goes on from there"
                )
        self._is_save_due = False


def _validation_follows(trainer: Trainer, batch_idx: int) -> bool:
    """Returns whether Lightning will validate right after this batch."""
    interval = trainer.val_check_batch
    if not trainer.enable_validation or not interval:
        return False
    return (batch_idx + 1) % interval == 0


def _write_history(trainer: Trainer) -> None:
    """Writes history.csv up to and including this step."""
    step = trainer.global_step
    # Lightning hands a step's training metrics to the loggers only after the checkpoint is saved.
    step_metrics = trainer.logged_metrics if is_logging_step(trainer, step) else {}
    training_metrics = {
        name: value for name, value in step_metrics.items() if name.startswith("train/")
    }
    for logger in trainer.loggers:
        if isinstance(logger, HistoryLogger):
            logger.log_metrics(training_metrics, step - 1)  # loggers take steps that count from 0
            logger.history.write()


class DivergenceGuard(Callback):
    """Stops the job before weights that are not finite are measured or saved."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *args: Any) -> None:
        if is_logging_step(trainer, trainer.global_step):
            # The logged loss is the mean over the ranks, so all of them raise together.
            loss = trainer.callback_metrics.get("train/loss", outputs["loss"])
            _check_finite(module, [loss])

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        _check_finite(module, module.parameters())

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: Any) -> None:
        _check_finite(module, module.parameters())

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        _check_finite(module, module.parameters())


def _check_finite(module: StageModule, tensors: Iterable[torch.Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise GraphmechError(
            f"the {module.stage} loss diverged by step {module.global_step}, and the last good "
            f"checkpoint is kept; start a new run with a lower {module.learning_rate_keys}"
        )


class Snapshots(Callback):
    """Keeps the GPT's weights every `train.keep_every` steps, before the reward steps, and at the end."""

    def __init__(self, folder: RunFolder, train: TrainSettings) -> None:
        self.folder = folder
        self.train = train

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if self._is_due(trainer.global_step):
            self._save(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *args: Any) -> None:
        if self._is_due(trainer.global_step):
            self._save(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._save(trainer, module)

    def _is_due(self, step: int) -> bool:
        if step == self.train.steps:  # the last supervised step
            return True
        if not self.train.keep_every:
            return False
        return step % self.train.keep_every == 0

    def _save(self, trainer: Trainer, module: StageModule) -> None:
        if trainer.is_global_zero:
            save_tensors(self.folder.snapshot(trainer.global_step), module.model.state_dict())
