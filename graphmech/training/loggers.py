"""Where logged figures go: always to history.csv, and to the logger that the config names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from lightning.pytorch.loggers import Logger

from graphmech.config.settings import Settings, Stage, WandbLogging
from graphmech.config.targets import build
from graphmech.measurements import Scalars, Table
from graphmech.store import History, RunFolder
from graphmech.training import weights_and_biases
from graphmech.training.weights_and_biases import StageWandbLogger


class HistoryLogger(Logger):
    """Counts steps from 1, where Lightning counts from 0."""

    name = version = ""

    def __init__(self, history: History, stage: Stage) -> None:
        super().__init__()
        self.history, self.stage = history, stage

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The whole config is stored already."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        # Lightning holds float32, in which 0.99 would be written as 0.9900000095.
        values = {name: float(str(np.float32(float(value)))) for name, value in metrics.items()}
        values.pop("epoch", None)
        self.history.add(self.stage, (step or 0) + 1, values)

    def write(self, pending: Mapping[str, Any], step: int) -> None:
        """`pending` holds the step's own figures, which Lightning hands over only after a checkpoint."""
        own = {name: pending[name] for name in pending if name.startswith("train/")}
        self.log_metrics(own, step - 1)
        self.history.write()


def target_loggers(settings: Settings, folder: RunFolder, stage: str) -> list[Logger]:
    """The logger that the config names by `_target_`, if it does. Each stage is a version of it."""
    if not isinstance(settings.logger, dict):
        return []
    kind = settings.logger.get("kind")  # left over from the group's default
    leftovers = WandbLogging.model_fields if kind == "wandb" else {"kind"}
    target = {key: value for key, value in settings.logger.items() if key not in leftovers}
    return [build("logger", target, Logger, save_dir=str(folder.path), version=stage)]


class JobLog:
    """The W&B run opens and closes with the job, since a sweep's jobs may share a process."""

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self.folder, self.settings, self.history = folder, settings, History(folder.history_file)
        self.wandb_run = None
        if isinstance(settings.logger, WandbLogging):
            self.wandb_run = weights_and_biases.start_wandb(folder, settings, settings.logger)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        if self.wandb_run is not None:
            weights_and_biases.finish_wandb(self.wandb_run, int(error_type is not None))

    def loggers(self, stage: Stage, steps_done: int) -> list[Logger]:
        every = self.settings.trainer.get("log_every_n_steps", 50)
        if every and self.history.path.exists():
            self.history.check(max(self.history.of(stage), default=0) > steps_done - every)
        self.history.rewind(stage, steps_done)
        self.catch_up(stage)
        to_wandb = [] if self.wandb_run is None else [StageWandbLogger(self.wandb_run, stage)]
        chosen = target_loggers(self.settings, self.folder, stage)
        return [*chosen, *to_wandb, HistoryLogger(self.history, stage)]

    def catch_up(self, stage: Stage) -> None:
        """A W&B run that could not be resumed gets the stage's curves so far."""
        if self.wandb_run is not None and not self.wandb_run.resumed:
            logger = StageWandbLogger(self.wandb_run, stage)
            for step, figures in self.history.of(stage).items():
                logger.log_metrics(figures, step - 1)

    def log_results(self, figures: Scalars) -> None:
        defined = {name: value for name, value in figures.items() if value is not None}
        self.history.rewind("analysis")
        self.history.add("analysis", 0, defined)
        self.history.write()
        for logger in target_loggers(self.settings, self.folder, "analysis"):
            logger.log_metrics(defined, 0)
            logger.finalize("success")
        if self.wandb_run is not None:
            with weights_and_biases.survived("log the results"):
                self.wandb_run.summary.update(defined)

    def log_media(self, tables: Mapping[str, Table], pictures: Mapping[str, Path]) -> None:
        if self.wandb_run is not None:
            weights_and_biases.log_media(self.wandb_run, tables, pictures)
