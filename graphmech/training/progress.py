"""A progress bar that counts steps, since a stage is one long epoch."""

from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import ProgressBar

from graphmech.console import progress_bar
from graphmech.training.stage import is_logged


class StepBar(ProgressBar):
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
        if loss := logged.get("train/loss"):
            self._bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        self._bar.update(trainer.global_step - self._bar.n)

    def on_train_end(self, *args: Any) -> None:
        self._bar.close()

    def on_exception(self, *args: Any) -> None:
        self._bar.close()
