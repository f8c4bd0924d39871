"""Callbacks that every stage has: the loss curve, the progress bar and checkpoints."""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from lightning import Trainer
from tqdm import tqdm

from graphmech.errors import GraphmechError
from graphmech.training.callbacks import AfterStep, due, log


def progress_bar(name: str, total: int, shown: bool, initial: int = 0, unit: str = "step") -> tqdm:
    pause = 0.2 if sys.stderr.isatty() else 30  # a log file wants few lines
    return tqdm(
        desc=f"{name:<10}",
        total=total,
        initial=initial,
        unit=unit,
        disable=not shown,
        mininterval=pause,
        maxinterval=pause,
        miniters=1,
    )


class LossMonitor(AfterStep):
    """Reads the loss only at logging steps, so that a GPU is not stalled at each one."""

    def __init__(self, name: str, rate_keys: str, show_progress: bool) -> None:
        self.name, self.rate_keys, self.show_progress = name, rate_keys, show_progress

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        shown = self.show_progress and trainer.is_global_zero
        self._bar = progress_bar(self.name, trainer.max_steps, shown, trainer.global_step)

    def after_step(self, trainer: Trainer, module: Any, outputs: dict[str, torch.Tensor]) -> None:
        if due(trainer, trainer.log_every_n_steps or trainer.max_steps):  # type: ignore[attr-defined]
            values = {}
            for name, value in outputs.items():
                over_ranks = "sum" if name == "tokens" else "mean"
                values[name] = float(
                    trainer.strategy.reduce(value.detach().clone(), None, over_ranks)
                )
            values["loss"] *= trainer.accumulate_grad_batches  # Lightning hands it over divided
            self.check(trainer, math.isfinite(values["loss"]))
            log(trainer, {f"train/{name}": value for name, value in values.items()})
            self._bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
        self._bar.update()

    def check(self, trainer: Trainer, finite: bool) -> None:
        if not finite:
            raise GraphmechError(
                f"the {self.name} loss diverged by step {trainer.global_step}, and the last good "
                f"checkpoint is kept; start a new run with a lower {self.rate_keys}"
            )

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._bar.close()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()


class Checkpointer(AfterStep):
    """Saves between steps only, and never weights that have diverged.

    An interruption saves nothing: it may come halfway through an update, and resuming from the last
    checkpoint repeats the lost steps exactly.
    """

    def __init__(self, every: int, monitor: LossMonitor, save: Callable[[Trainer], None]) -> None:
        self.every, self.monitor, self.save = every, monitor, save

    def after_step(self, trainer: Trainer, module: Any, outputs: dict[str, torch.Tensor]) -> None:
        if due(trainer, self.every):
            tensors = [outputs["loss"], *module.parameters()]
            self.monitor.check(trainer, all(bool(tensor.isfinite().all()) for tensor in tensors))
            if trainer.global_step < trainer.max_steps:
                self.save(trainer)
