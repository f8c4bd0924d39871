"""What a job's two stages of training share. The first fits the backbone, the second the transcoders.

`StageModule` is the base class of their LightningModules, and `StepBar` is their progress bar.
"""

from typing import Any, ClassVar

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from torch import Tensor

from graphmech.config.settings import Stage
from graphmech.console import progress_bar
from graphmech.models import GPT, Transcoder

_PROGRESS_BAR_METRICS = ("loss", "reward")


def is_logging_step(trainer: Trainer, step: int) -> bool:
    """Returns whether the loggers write the metrics of this step, which is counted from 1."""
    interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
    return step == trainer.max_steps or (interval > 0 and step % interval == 0)


def completes_a_step(trainer: Trainer, batch_idx: int) -> bool:
    """Returns whether the optimizer steps on this batch, and does not only accumulate its gradient."""
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0


class StageModule(LightningModule):
    stage: ClassVar[Stage]
    learning_rate_keys: ClassVar[str]
    """The config keys that the user is told to lower if the loss diverges."""
    model: GPT

    def transcoder(self) -> Transcoder | None:
        """Returns the transcoder as trained so far, or None in a stage that trains none."""
        return None

    def log_step(self, **metrics: Tensor) -> None:
        """Logs metrics as `train/<name>`, but only at the steps at which the loggers write.

        `self.log` is slow, and would stall a GPU at every step.
        """
        if not is_logging_step(self.trainer, self.global_step + 1):
            return
        for name, value in metrics.items():
            is_on_the_bar = name in _PROGRESS_BAR_METRICS
            self.log(f"train/{name}", value.float(), prog_bar=is_on_the_bar, sync_dist=True)

    def on_train_batch_end(self, *args: Any) -> None:
        if self.global_step == self.trainer.max_steps:
            # Without this, Lightning logs and validates the last step only if it falls on an interval.
            self.trainer.should_stop = True


class StepBar(ProgressBar):
    """A progress bar that counts steps, since a stage is one long epoch."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.is_shown = True
        self._bar = progress_bar(name, 0, shown=False)  # a stand-in until training starts

    def disable(self) -> None:
        self.is_shown = False

    def enable(self) -> None:
        self.is_shown = True

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._bar = progress_bar(self.name, trainer.max_steps, self.is_shown, trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        if is_logging_step(trainer, trainer.global_step):
            metrics = trainer.progress_bar_metrics
            if "train/reward" in metrics:
                self._bar.set_postfix(reward=f"{metrics['train/reward']:.3f}", refresh=False)
            elif loss := metrics.get("train/loss"):
                self._bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        self._bar.update(trainer.global_step - self._bar.n)

    def on_train_end(self, *args: Any) -> None:
        self._bar.close()

    def on_exception(self, *args: Any) -> None:
        self._bar.close()
