"""Sends logged metrics to history.csv, and to the logger that the config names.

`JobLog` lasts for a whole job. It makes the Lightning loggers of each stage, and logs the results of
the final analysis.
"""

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

_LIGHTNINGS_LOG_INTERVAL = 50
"""The default of `trainer.log_every_n_steps`."""


class HistoryLogger(Logger):
    """Adds one stage's metrics to the history, which counts steps from 1 where Lightning counts from 0."""

    name = ""
    version = ""

    def __init__(self, history: History, stage: Stage) -> None:
        super().__init__()
        self.history = history
        self.stage = stage

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Does nothing, since the run folder holds the whole config."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        values = {name: _shortest_decimal(value) for name, value in metrics.items()}
        values.pop("epoch", None)
        self.history.add(self.stage, (step or 0) + 1, values)


def _shortest_decimal(value: Any) -> float:
    """Returns 0.99 for 0.9900000095, which is how Lightning's float32 holds it."""
    return float(str(np.float32(float(value))))


def custom_loggers(settings: Settings, folder: RunFolder, stage: str) -> list[Logger]:
    """Returns the logger whose class the config names by `logger._target_`, or else an empty list.

    The stage is passed as Lightning's `version`, so each stage logs to a subfolder of its own.
    """
    if not isinstance(settings.logger, dict):
        return []
    # Hydra merges `+logger._target_=...` into the config of the W&B or CSV logger. That logger's keys
    # are still there, and are no arguments of the user's class.
    was_merged_into_wandb = settings.logger.get("kind") == "wandb"
    leftover_keys = WandbLogging.model_fields if was_merged_into_wandb else {"kind"}
    config = {key: value for key, value in settings.logger.items() if key not in leftover_keys}
    return [build("logger", config, Logger, save_dir=str(folder.path), version=stage)]


class JobLog:
    """A job's history and W&B run.

    As a context manager it closes the W&B run with the job, since a sweep's jobs may share a process.
    """

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self.folder = folder
        self.settings = settings
        self.history = History(folder.history_file)
        self.wandb_run = None
        if isinstance(settings.logger, WandbLogging):
            self.wandb_run = weights_and_biases.start_wandb(folder, settings, settings.logger)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        if self.wandb_run is not None:
            exit_code = 0 if error_type is None else 1
            weights_and_biases.finish_wandb(self.wandb_run, exit_code)

    def start_stage(self, stage: Stage, steps_done: int) -> list[Logger]:
        """Prepares to log a stage from `steps_done` on, and returns the loggers for its Trainer.

        What an interrupted run logged after that step is dropped, since those steps come again.
        """
        self._check_history_reaches(stage, steps_done)
        self.history.rewind(stage, steps_done)
        self.replay_to_wandb(stage)

        loggers = custom_loggers(self.settings, self.folder, stage)
        if self.wandb_run is not None:
            loggers.append(StageWandbLogger(self.wandb_run, stage))
        loggers.append(HistoryLogger(self.history, stage))
        return loggers

    def _check_history_reaches(self, stage: Stage, steps_done: int) -> None:
        """Raises if history.csv has lost rows that were logged before the checkpoint."""
        interval = self.settings.trainer.get("log_every_n_steps", _LIGHTNINGS_LOG_INTERVAL)
        if interval and self.history.path.exists():
            last_logged_step = max(self.history.of(stage), default=0)
            if last_logged_step <= steps_done - interval:
                self.history.refuse_as_cut_short()

    def replay_to_wandb(self, stage: Stage) -> None:
        """Sends a stage's history so far to W&B, unless the W&B run was resumed and has it already."""
        if self.wandb_run is not None and not self.wandb_run.resumed:
            logger = StageWandbLogger(self.wandb_run, stage)
            for step, metrics in self.history.of(stage).items():
                logger.log_metrics(metrics, step - 1)  # loggers take steps that count from 0

    def log_results(self, metrics: Scalars) -> None:
        """Logs the final analysis's metrics, in place of those of any earlier analysis."""
        defined_metrics = {name: value for name, value in metrics.items() if value is not None}
        self.history.rewind("analysis")
        self.history.add("analysis", 0, defined_metrics)
        self.history.write()
        for logger in custom_loggers(self.settings, self.folder, "analysis"):
            logger.log_metrics(defined_metrics, 0)
            logger.finalize("success")
        if self.wandb_run is not None:
            weights_and_biases.log_summary(self.wandb_run, defined_metrics)

    def log_media(self, tables: Mapping[str, Table], pictures: Mapping[str, Path]) -> None:
        if self.wandb_run is not None:
            weights_and_biases.log_media(self.wandb_run, tables, pictures)
