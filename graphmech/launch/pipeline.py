"""The work of one job. `Pipeline.run` takes it through four steps:

1. Train the backbone, which is the GPT.
2. Take the headline measurements, and give an early report.
3. Train the transcoders, if a measurement needs them.
4. Take the other measurements, and write the full report.

A stage of training whose weights are stored already is passed over. So the same steps serve a job that
is resumed, and one that only measures a model from elsewhere.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from lightning import Callback, Trainer
from lightning.pytorch.loggers.logger import DummyLogger

from graphmech.config.settings import Stage, TranscoderSettings
from graphmech.errors import GraphmechError
from graphmech.launch.analysis import Analysis
from graphmech.launch.children import start_other_ranks
from graphmech.launch.switches import can_be_traced
from graphmech.measurements import Subject
from graphmech.measurements.catalog import chosen_measurements
from graphmech.report.run_report import terminal_summary
from graphmech.store import RunFolder
from graphmech.store.reuse import read_user_prompts, stored_program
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
from graphmech.training.loggers import JobLog, custom_loggers
from graphmech.training.mastery import Mastery
from graphmech.training.transcoders import TranscoderModule

logger = logging.getLogger(__name__)


class Pipeline:
    """Trains and measures the model of one job, and stores the results in its run folder."""

    def __init__(
        self, folder: RunFolder, setup: Setup, device: str | None = None, resumed: bool = False
    ) -> None:
        """Builds all that the config names and writes nothing, so a bad key is refused at once.

        `device` overrules the config's choice. A `resumed` job skips the checks that it passed when new.
        """
        self.folder = folder
        self.setup = setup
        self.settings = setup.settings
        self.data = GraphDataModule(setup)
        self.prompts = read_user_prompts(setup, folder)
        """The user's own prompts to measure on. Empty if the job draws its test examples."""
        self.measurements = chosen_measurements(self.settings)
        self.callbacks = self._build_callbacks()
        self.requested_device = device
        self.device_overrides = trainers.device_overrides(self.settings, device, resumed)
        """The arguments that tell a Lightning Trainer which devices to use."""

        trial_trainer = self._build_trial_trainer()
        self.processes = trial_trainer.num_devices
        self.device = trial_trainer.strategy.root_device
        self.precision = trial_trainer.precision
        self.threads = self.settings.threads or trainers.default_threads(self.processes)

        needs_transcoders = any(
            "transcoders" in measurement.needs for measurement in self.measurements.values()
        )
        self.trains_transcoders = needs_transcoders and can_be_traced(self.settings.model)
        if not resumed:
            self._check_feasible()

    def _build_callbacks(self) -> dict[Stage, list[Callback]]:
        """Returns each stage's callbacks: those that the config lists, and those that `train` implies."""
        callbacks = {
            stage: trainers.configured_callbacks(
                self.settings, self.folder, stage, self.measurements
            )
            for stage in self.settings.callbacks
        }
        train = self.settings.train
        if train.keep_every or train.reward.steps:
            callbacks.setdefault("backbone", []).append(Snapshots(self.folder, train))
        if train.curriculum.mastery:
            mastery = Mastery(self.data.batches, self.folder.curriculum_file)
            callbacks.setdefault("backbone", []).append(mastery)
        return callbacks

    def _build_trial_trainer(self) -> Trainer:
        """Returns a Trainer that is never run. It checks the `trainer` keys, and resolves any `auto`."""
        with trainers.training_environment(1):
            loggers = custom_loggers(self.settings, self.folder, "check")
            return trainers.new_trainer(
                self.settings, "check", 1, loggers=loggers, **self.device_overrides
            )

    def _check_feasible(self) -> None:
        """Raises now if the job would run out of memory later, or would find no suitable examples."""
        check_memory(self.setup, self.device, self.trains_transcoders)
        if self.settings.train.reward.steps and self.settings.origin.trains:
            # Drawing the first batch refuses a difficulty that no prompt has.
            self.data.batches.reward_prompts(0, 0)
        if not self.prompts:
            for measurement in self.measurements.values():
                measurement.check(self.setup)

    def run(self) -> None:
        """Runs the whole job, and prints a summary of its results."""
        folder = self.folder
        with trainers.training_environment(self.threads), JobLog(folder, self.settings) as log:
            self._train("backbone", log)

            analysis = Analysis(folder, self.measurements, self._load_subject())
            with self._timed("answer"):
                analysis.measure_headlines()

            # The alternative, transcoder=neurons, takes the MLP neurons as they are.
            if isinstance(self.settings.transcoder, TranscoderSettings):
                if folder.weights("transcoder").exists() or self.trains_transcoders:
                    self._train("transcoder", log)
                else:
                    folder.set_status(skipped=["transcoder"])

            folder.set_status(stage="analysis")
            with self._timed("analysis"):
                analysis.finish(log)
        logger.info("\n%s", terminal_summary(folder, self.setup, analysis.already_printed))

    def _load_subject(self) -> Subject:
        """Returns what the measurements take: the trained model, its test examples and its baselines."""
        subject = Subject(
            self.setup,
            load_backbone(self.folder, self.setup).to(self.device),
            transcoder=None,
            split="test",
            count=self.settings.analysis.examples,
            untrained_control=partial(untrained_control, self.setup, self.device),
            given=self.prompts,
        )
        subject.stored_program = stored_program(self.folder)

        last_supervised_step = self.settings.train.steps
        if self.settings.train.reward.steps and self.folder.snapshot(last_supervised_step).exists():
            snapshot = load_snapshot(self.folder, self.setup, last_supervised_step)
            subject.before_reward = snapshot.to(self.device)
        return subject

    def _train(self, stage: Stage, log: JobLog) -> None:
        """Trains a stage on all its DDP ranks or, if its weights exist, only logs its stored curves."""
        with self._timed(stage):
            if self.folder.weights(stage).exists():
                log.replay_to_wandb(stage)
            else:
                self.folder.set_status(stage=stage)
                device = self.requested_device or ""
                with start_other_ranks(self.folder.path, stage, self.processes, device) as rank:
                    self.fit(stage, rank, log)
            self.folder.checkpoint(stage).unlink(missing_ok=True)

    def fit(self, stage: Stage, rank: trainers.Rank, log: JobLog | None) -> None:
        """Trains a stage as one DDP rank, from its checkpoint if it has one, and stores its weights.

        The ranks above 0 have no `log`, and write nothing.
        """
        if log is not None:  # this is rank 0
            self._warn_if_precision_is_emulated()
        module = self._build_module(stage)
        checkpoint = self.folder.checkpoint(stage)
        steps_done = read_checkpoint(checkpoint)["global_step"] if checkpoint.exists() else 0

        # `ResumePoint` enforces the time limit, since the Trainer would end the stage as if it were done.
        max_time = self.settings.trainer.get("max_time")
        resume_point = ResumePoint(checkpoint, module.settings.checkpoint_every, max_time)
        trainer_arguments = self.device_overrides | {
            "default_root_dir": self.folder.path,
            "max_time": None,
        }
        callbacks = [*self.callbacks.get(stage, []), resume_point]
        loggers = log.start_stage(stage, steps_done) if log else [DummyLogger()]
        steps = module.settings.all_steps
        trainer = trainers.new_trainer(
            self.settings, stage, steps, callbacks, loggers, rank, **trainer_arguments
        )

        trainer.fit(module, self.data, ckpt_path=checkpoint if steps_done else None)
        _refuse_if_cut_short(stage, trainer)
        if log is not None:
            log.history.write()
            trained = module.transcoder() if isinstance(module, TranscoderModule) else module.model
            save_tensors(self.folder.weights(stage), trained.state_dict())

    def _build_module(self, stage: Stage) -> BackboneModule | TranscoderModule:
        settings = self.settings
        if stage == "backbone":
            model = starting_backbone(self.folder, self.setup)
            return BackboneModule(model, settings.train, self.data.batches.loss)
        assert isinstance(settings.transcoder, TranscoderSettings)
        model = load_backbone(self.folder, self.setup)
        return TranscoderModule(model, self.data, settings.transcoder, settings.seed)

    def _warn_if_precision_is_emulated(self) -> None:
        uses_bfloat16_on_cpu = self.precision == "bf16-mixed" and self.device.type == "cpu"
        if uses_bfloat16_on_cpu and not trainers.has_bfloat16():
            logger.warning(
                "This run trains in bf16-mixed, which this processor only emulates, several times more "
                "slowly. To go on at full speed with other rounding, set trainer.precision to 32-true in %s",
                self.folder.path / "config.yaml",
            )

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        """Stores in the run's status how many seconds the block took, the first time that it finishes.

        A resumed job passes its finished stages in no time, which must not replace their figures. For a
        stage that was interrupted, only the part after the last resume is counted.
        """
        started = time.monotonic()
        yield
        seconds = round(time.monotonic() - started, 1)
        earlier_figures = self.folder.status().seconds
        self.folder.set_status(seconds={name: seconds} | earlier_figures)


def _refuse_if_cut_short(stage: Stage, trainer: Trainer) -> None:
    """Raises if the training ended before its last step, unless a callback such as EarlyStopping asked.

    Lightning takes a StopIteration from anywhere in its loop for the end of the data, and just returns.
    """
    steps_done = trainer.global_step
    was_stopped_on_purpose = trainer.should_stop and steps_done > 0
    if steps_done < trainer.max_steps and not was_stopped_on_purpose:
        raise GraphmechError(
            f"training the {stage} ended after {steps_done:,} of {trainer.max_steps:,} steps; look in "
            "your own callbacks and measurements for what ends it, such as a StopIteration"
        )
