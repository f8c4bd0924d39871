"""Measurements during training, on the validation split, and when Lightning validates."""

import sys
from collections.abc import Mapping
from typing import Any

from lightning import Callback, LightningModule, Trainer

from graphmech.errors import GraphmechError
from graphmech.measurements import Measurement, Scalars, Subject
from graphmech.measurements.catalog import BUILT_IN
from graphmech.training.stage import StageModule

_TIMES_IF_MONITORED = 12


def is_due(trainer: Trainer, times: int) -> bool:
    """At so many steps, evenly spaced up to the last."""
    return trainer.global_step > 0 and trainer.global_step * times % trainer.max_steps < times


def is_monitored(trainer: Trainer) -> bool:
    """Whether a callback such as EarlyStopping watches a figure."""
    return any(getattr(callback, "monitor", None) for callback in trainer.callbacks)  # type: ignore[attr-defined]


class ValidationSchedule(Callback):
    """Validates whenever a measurement is due. `trainer.val_check_interval` takes its place."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        measuring = [callback for callback in callbacks if isinstance(callback, MeasureCallback)]
        self._times = [callback.times for callback in measuring if callback.chosen(module)]
        self._times = self._times or [_TIMES_IF_MONITORED if is_monitored(trainer) else 1]
        self._plan(trainer)  # a resumed Trainer asks whether its last step was validated

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._plan(trainer, stepped=(batch_idx + 1) % trainer.accumulate_grad_batches == 0)

    def _plan(self, trainer: Trainer, stepped: bool = True) -> None:
        due = stepped and any(is_due(trainer, times) for times in self._times)
        trainer.val_check_batch = 1 if due else sys.maxsize


class MeasureCallback(Callback):
    """Logs one measurement's figures or, with none named, those of all the user's own."""

    def __init__(
        self,
        times: int,
        examples: int,
        measurement: str | None = None,
        measurements: Mapping[str, Measurement] | None = None,
    ) -> None:
        """It measures `times` times, on so many examples. The job supplies `measurements`."""
        if not all(isinstance(value, int) and value >= 1 for value in (times, examples)):
            raise GraphmechError(
                f"{type(self).__name__} got times={times} and examples={examples}; use whole "
                "numbers from 1, or set the callback to null to switch it off"
            )
        self.times, self.examples, self.measurements = times, examples, measurements or {}
        self.measurement = measurement

    def chosen(self, module: Any) -> list[Measurement]:
        if self.measurement is not None:
            return list(filter(None, [self.measurements.get(self.measurement)]))
        own = (self.measurements[name] for name in self.measurements if name not in BUILT_IN)
        traces = module.stage == "transcoder"
        return [taken for taken in own if ("transcoders" in taken.needs) == traces]

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        scheduled = any(isinstance(callback, ValidationSchedule) for callback in trainer.callbacks)  # type: ignore[attr-defined]
        every_time = not scheduled or is_monitored(trainer) or trainer.should_stop
        if not trainer.sanity_checking and (every_time or is_due(trainer, self.times)):
            # A figure need not be a mean, so ranks cannot each take a share of the examples.
            figures = self._measure(trainer, module) if trainer.is_global_zero else {}
            for name, value in trainer.strategy.broadcast(figures).items():
                if value is not None:
                    module.log(name, float(value))

    def _measure(self, trainer: Trainer, module: StageModule) -> Scalars:
        setup = trainer.datamodule.job  # type: ignore[attr-defined]
        subject = Subject(setup, module.model, module.transcoder(), "val", self.examples, False)
        results = (measurement.take(subject) for measurement in self.chosen(module))
        return {name: value for result in results for name, value in result.figures.items()}
