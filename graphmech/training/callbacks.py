"""Takes measurements on the validation split during training.

The config holds one `MeasureCallback` for each measurement, and says how many times it is taken.
It runs at the end of a validation, so `ValidationSchedule` has Lightning validate at those steps.
"""

import sys
from collections.abc import Mapping
from typing import Any

from lightning import Callback, Trainer

from graphmech.errors import GraphmechError
from graphmech.measurements import Measurement, Scalars, Subject
from graphmech.measurements.catalog import BUILT_IN
from graphmech.training.datamodule import setup_of
from graphmech.training.stage import StageModule, completes_a_step

_VALIDATIONS_FOR_A_MONITOR = 12
"""How often a stage with no measurements validates, if a callback such as EarlyStopping needs it."""


class MeasureCallback(Callback):
    """Logs the metrics of one measurement or, with none named, those of all the user's own."""

    def __init__(
        self,
        times: int,
        examples: int,
        measurement: str | None = None,
        measurements: Mapping[str, Measurement] | None = None,
    ) -> None:
        """Sets it up to measure at `times` evenly spaced steps, on `examples` examples each time.

        `measurements` holds all of the job's by name. The job supplies it, and not the config.
        """
        if not all(isinstance(value, int) and value >= 1 for value in (times, examples)):
            raise GraphmechError(
                f"{type(self).__name__} got times={times} and examples={examples}; use whole "
                "numbers from 1, or set the callback to null to switch it off"
            )
        self.times = times
        self.examples = examples
        self.measurement_name = measurement
        self.measurements = measurements or {}

    def measurements_to_take(self, module: StageModule) -> list[Measurement]:
        """Returns the measurement that the callback names, or nothing if the job does not take that one.

        A callback that names none gets all the user's own measurements that suit this stage.
        """
        if self.measurement_name is not None:
            measurement = self.measurements.get(self.measurement_name)
            return [] if measurement is None else [measurement]

        users_own = []
        for name, measurement in self.measurements.items():
            its_stage = "transcoder" if "transcoders" in measurement.needs else "backbone"
            if name not in BUILT_IN and its_stage == module.stage:
                users_own.append(measurement)
        return users_own

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if not self._measures_now(trainer):
            return
        # A metric need not be a mean, so the ranks cannot split the examples between them.
        metrics = self._measure(trainer, module) if trainer.is_global_zero else {}
        for name, value in trainer.strategy.broadcast(metrics).items():
            if value is not None:
                module.log(name, float(value))

    def _measures_now(self, trainer: Trainer) -> bool:
        """Returns whether to measure at this validation, which another callback may have asked for."""
        if trainer.sanity_checking:
            return False
        user_chose_the_interval = not any(
            isinstance(callback, ValidationSchedule) for callback in _callbacks_of(trainer)
        )
        # A monitor expects its metric at every validation.
        if user_chose_the_interval or _has_a_monitor(trainer):
            return True
        return trainer.should_stop or _is_due(trainer, self.times)

    def _measure(self, trainer: Trainer, module: StageModule) -> Scalars:
        setup = setup_of(trainer)
        transcoder = module.transcoder()
        subject = Subject(setup, module.model, transcoder, "val", self.examples, final=False)
        metrics: Scalars = {}
        for measurement in self.measurements_to_take(module):
            metrics.update(measurement.take(subject).figures)
        return metrics


class ValidationSchedule(Callback):
    """Has Lightning validate whenever a measurement is due.

    It is left out if the user sets `trainer.val_check_interval`.
    """

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._times_per_callback = [
            callback.times
            for callback in _callbacks_of(trainer)
            if isinstance(callback, MeasureCallback) and callback.measurements_to_take(module)
        ]
        if not self._times_per_callback:
            times = _VALIDATIONS_FOR_A_MONITOR if _has_a_monitor(trainer) else 1
            self._times_per_callback = [times]
        # A resumed Trainer asks at once whether its last step was one to validate.
        _set_validation(trainer, self._is_any_due(trainer))

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        _set_validation(trainer, completes_a_step(trainer, batch_idx) and self._is_any_due(trainer))

    def _is_any_due(self, trainer: Trainer) -> bool:
        return any(_is_due(trainer, times) for times in self._times_per_callback)


def _set_validation(trainer: Trainer, validates: bool) -> None:
    """Tells Lightning whether to validate after this batch, by an interval of 1 or of forever."""
    trainer.val_check_batch = 1 if validates else sys.maxsize


def _is_due(trainer: Trainer, times: int) -> bool:
    """Returns whether this step is one of `times` evenly spaced steps that end with the last.

    Of 10 steps, 3 times gives the steps 4, 7 and 10.
    """
    step = trainer.global_step
    due_so_far = step * times // trainer.max_steps
    due_before_this_step = (step - 1) * times // trainer.max_steps
    return step > 0 and due_so_far > due_before_this_step


def _has_a_monitor(trainer: Trainer) -> bool:
    """Returns whether a callback such as EarlyStopping watches a metric."""
    return any(getattr(callback, "monitor", None) for callback in _callbacks_of(trainer))


def _callbacks_of(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]
