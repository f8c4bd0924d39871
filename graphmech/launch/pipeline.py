"""One job: fit the backbone, give the first answer, fit the transcoders, and measure all the rest."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from lightning import Trainer
from lightning.pytorch.loggers.logger import DummyLogger

from graphmech.config.settings import Stage, TranscoderSettings
from graphmech.errors import GraphmechError
from graphmech.launch.analysis import Analysis
from graphmech.launch.children import other_ranks
from graphmech.measurements import Subject
from graphmech.measurements.catalog import chosen_measurements
from graphmech.report.run_report import as_text
from graphmech.store import RunFolder
from graphmech.store.reuse import given_prompts, stored_program
from graphmech.store.weights import (
    load_backbone,
    load_snapshot,
    read_checkpoint,
    save_tensors,
    starting_backbone,
)
from graphmech.tasks import Setup
from graphmech.training import trainer as trainers
from graphmech.training.backbone import BackboneModule
from graphmech.training.capacity import check_memory
from graphmech.training.checkpoints import ResumePoint, Snapshots
from graphmech.training.control import untrained_control
from graphmech.training.datamodule import GraphDataModule
from graphmech.training.loggers import JobLog, target_loggers
from graphmech.training.mastery import Mastery
from graphmech.training.transcoders import TranscoderModule

logger = logging.getLogger(__name__)


def _refuse_if_cut_short(stage: Stage, trainer: Trainer) -> None:
    """Lightning takes a StopIteration from anywhere in its loop for the end of the data, and returns.

    Only a callback that asks for it, as EarlyStopping does, may end a stage that has begun.
    """
    steps_done = trainer.global_step
    was_stopped_on_purpose = trainer.should_stop and steps_done > 0
    if steps_done < trainer.max_steps and not was_stopped_on_purpose:
        raise GraphmechError(
            f"training the {stage} ended after {steps_done:,} of {trainer.max_steps:,} steps; look in "
            "your own callbacks and measurements for what ends it, such as a StopIteration"
        )


class Pipeline:
    def __init__(
        self, folder: RunFolder, setup: Setup, device: str | None = None, resumed: bool = False
    ) -> None:
        """Builds all that the config names and writes nothing, so a bad key is refused at once."""
        self.folder, self.setup, self.settings = folder, setup, setup.settings
        self.data, self.prompts = GraphDataModule(setup), given_prompts(setup, folder)
        self.measurements = chosen_measurements(self.settings)
        self.callbacks = {
            stage: trainers.configured_callbacks(self.settings, folder, stage, self.measurements)
            for stage in self.settings.callbacks
        }
        if self.settings.train.keep_every or self.settings.train.reward.steps:
            self.callbacks.setdefault("backbone", []).append(Snapshots(folder, self.settings.train))
        if self.settings.train.curriculum.mastery:
            growing = Mastery(self.data.batches, folder.curriculum_file)
            self.callbacks.setdefault("backbone", []).append(growing)
        self.asked_device = device
        self.placement = trainers.placement(self.settings, device, resumed)
        with trainers.compute_settings(1):
            loggers = target_loggers(self.settings, folder, "check")
            trainer = trainers.new_trainer(
                self.settings, "check", 1, loggers=loggers, **self.placement
            )
        self.processes, self.device = trainer.num_devices, trainer.strategy.root_device
        self.precision = trainer.precision
        self.threads = self.settings.threads or trainers.default_threads(self.processes)
        needs = {need for measurement in self.measurements.values() for need in measurement.needs}
        can_be_traced = self.settings.model.d_mlp > 0 and not self.settings.model.feeds_back
        self.trains_transcoders = "transcoders" in needs and can_be_traced
        if not resumed:
            check_memory(setup, self.device, self.trains_transcoders)
            if self.settings.train.reward.steps and self.settings.origin.trains:
                self.data.batches.reward_prompts(0, 0)  # refuses a difficulty that no prompt has
            for measurement in () if self.prompts else self.measurements.values():
                measurement.check(setup)

    def run(self) -> None:
        folder = self.folder
        with trainers.compute_settings(self.threads), JobLog(folder, self.settings) as log:
            self._train("backbone", log)
            analysis = Analysis(folder, self.measurements, self._subject())
            with self._timed("answer"):
                analysis.answer_first()
            if isinstance(self.settings.transcoder, TranscoderSettings):
                if folder.weights("transcoder").exists() or self.trains_transcoders:
                    self._train("transcoder", log)
                else:
                    folder.set_status(skipped=["transcoder"])
            folder.set_status(stage="analysis")
            with self._timed("analysis"):
                analysis.finish(log)
        logger.info("\n%s", as_text(folder, self.setup, analysis.printed))

    def _subject(self) -> Subject:
        setup, count = self.setup, self.settings.analysis.examples
        model = load_backbone(self.folder, setup).to(self.device)
        control = partial(untrained_control, setup, self.device)
        subject = Subject(setup, model, None, "test", count, True, control, self.prompts)
        subject.stored_program = stored_program(self.folder)
        before_reward = self.settings.train.steps
        if self.settings.train.reward.steps and self.folder.snapshot(before_reward).exists():
            subject.before_reward = load_snapshot(self.folder, setup, before_reward).to(self.device)
        return subject

    def _train(self, stage: Stage, log: JobLog) -> None:
        with self._timed(stage):
            if self.folder.weights(stage).exists():
                log.catch_up(stage)
            else:
                self.folder.set_status(stage=stage)
                device = self.asked_device or ""
                with other_ranks(self.folder.path, stage, self.processes, device) as rank:
                    self.fit(stage, rank, log)
            self.folder.checkpoint(stage).unlink(missing_ok=True)

    def fit(self, stage: Stage, rank: trainers.Rank, log: JobLog | None) -> None:
        """Carries on from the stage's checkpoint. The DDP ranks that have no `log` write nothing."""
        settings, checkpoint = self.settings, self.folder.checkpoint(stage)
        is_emulated = self.device.type == "cpu" and not trainers.has_bfloat16()
        if log and self.precision == "bf16-mixed" and is_emulated:
            logger.warning(
                "This run trains in bf16-mixed, which this processor only emulates, several times more "
                "slowly. To go on at full speed with other rounding, set trainer.precision to 32-true in %s",
                self.folder.path / "config.yaml",
            )
        module: BackboneModule | TranscoderModule
        if stage == "backbone":
            model = starting_backbone(self.folder, self.setup)
            module = BackboneModule(model, settings.train, self.data.batches.loss)
        else:
            assert isinstance(settings.transcoder, TranscoderSettings)
            model = load_backbone(self.folder, self.setup)
            module = TranscoderModule(model, self.data, settings.transcoder, settings.seed)
        done = read_checkpoint(checkpoint)["global_step"] if checkpoint.exists() else 0
        every, max_time = module.settings.checkpoint_every, settings.trainer.get("max_time")
        callbacks = [*self.callbacks.get(stage, []), ResumePoint(checkpoint, every, max_time)]
        loggers = log.loggers(stage, done) if log else [DummyLogger()]
        changes = self.placement | {"default_root_dir": self.folder.path, "max_time": None}
        steps = module.settings.all_steps
        trainer = trainers.new_trainer(settings, stage, steps, callbacks, loggers, rank, **changes)
        trainer.fit(module, self.data, ckpt_path=checkpoint if done else None)
        _refuse_if_cut_short(stage, trainer)
        if log:
            log.history.write()
            trained = module.transcoder() or module.model
            save_tensors(self.folder.weights(stage), trained.state_dict())

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        """A resumed job passes its finished stages in no time, so the first figure stays."""
        started = time.monotonic()
        yield
        seconds = {stage: round(time.monotonic() - started, 1)} | self.folder.status().seconds
        self.folder.set_status(seconds=seconds)
