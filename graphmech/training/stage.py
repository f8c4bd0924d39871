"""What the two LightningModules share."""

from typing import Any, ClassVar

from lightning import LightningModule, Trainer
from torch import Tensor

from graphmech.config.settings import Stage
from graphmech.models.gpt import GPT
from graphmech.models.transcoder import Transcoder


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
                self.log(f"train/{name}", value.float(), name == "loss", sync_dist=True)

    def on_train_batch_end(self, *args: Any) -> None:
        if self.global_step == self.trainer.max_steps:
            # Or Lightning logs and validates the last step only if it falls on an interval.
            self.trainer.should_stop = True
