"""What the two stages of training share: the base of their modules, and their progress bar."""

from typing import Any, ClassVar

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from torch import Tensor

from graphmech.config.settings import Stage
from graphmech.console import progress_bar
from graphmech.models import GPT, Transcoder

_ON_THE_BAR = ("loss", "reward")


def is_logged(trainer: Trainer, step: int) -> bool:
    every = trainer.log_every_n_steps  # type: ignore[attr-defined]
    return step == trainer.max_steps or (every > 0 and step % every == 0)


class StageModule(LightningModule):
    stage: ClassVar[Stage]
    rate_keys: ClassVar[str]
    """The config keys to lower if the loss diverges."""
    model: GPT

    def transcoder(self) -> Transcoder | None:
        """As far as it is trained."""
        return None

    def log_step(self, **values: Tensor) -> None:
        """Only where the loggers will write: `self.log` is slow, and would stall a GPU at each step."""
        if is_logged(self.trainer, self.global_step + 1):
            for name, value in values.items():
                self.log(f"train/{name}", value.float(), name in _ON_THE_BAR, sync_dist=True)

    def on_train_batch_end(self, *args: Any) -> None:
        if self.global_step == self.trainer.max_steps:
            # Or Lightning logs and validates the last step only if it falls on an interval.
            self.trainer.should_stop = True


class StepBar(ProgressBar):
    """It counts steps, since a stage is one long epoch."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.shown = name, True
        self._bar = progress_bar(name, 0, shown=False)

    def disable(self) -> None:
        self.shown = False

    def enable(self) -> None:
        self.shown = True

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._bar = progress_bar(self.name, trainer.max_steps, self.shown, trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        logged = trainer.progress_bar_metrics if is_logged(trainer, trainer.global_step) else {}
        if "train/reward" in logged:
            self._bar.set_postfix(reward=f"{logged['train/reward']:.3f}", refresh=False)
        elif loss := logged.get("train/loss"):
            self._bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        self._bar.update(trainer.global_step - self._bar.n)

    def on_train_end(self, *args: Any) -> None:
        self._bar.close()

    on_exception = on_train_end  # type: ignore[assignment]
