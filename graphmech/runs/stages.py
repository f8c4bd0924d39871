"""The two training stages of a run folder. Each carries on from its last checkpoint."""

from dataclasses import dataclass
from functools import cached_property

import torch
from lightning import Trainer

from graphmech.models.gpt import GPT
from graphmech.models.transcoder import Transcoder
from graphmech.runs.folder import RunFolder
from graphmech.runs.ranks import Rank, other_ranks
from graphmech.runs.setup import Setup
from graphmech.runs.tracking import Tracker
from graphmech.runs.trainers import compute_settings, configured_callbacks, new_trainer
from graphmech.runs.weights import load_backbone, read_checkpoint, save_tensors, untrained_backbone
from graphmech.settings import Settings
from graphmech.training.backbone import BackboneModule
from graphmech.training.datamodule import GraphDataModule, Stage
from graphmech.training.monitors import Checkpointer, LossMonitor
from graphmech.training.transcoders import TranscoderModule

_RATE_KEYS = {
    "backbone": "train.optimizer.lr and train.optimizer.muon_lr",
    "transcoder": "transcoder.lr",
}


def check_training(settings: Settings) -> int:
    """Refuse bad trainer or callback keys now. Returns how many processes will train."""
    configured_callbacks(settings, "backbone")
    configured_callbacks(settings, "transcoder")
    with compute_settings(settings):
        return new_trainer(settings, 1).num_devices


@dataclass
class Stages:
    folder: RunFolder
    setup: Setup
    tracker: Tracker | None
    """None on the ranks that write nothing."""

    @cached_property
    def data(self) -> GraphDataModule:
        return GraphDataModule(self.setup.source, self.setup.settings)

    @cached_property
    def device(self) -> torch.device:
        strategy = new_trainer(self.setup.settings, 1).strategy
        return strategy.root_device

    @property
    def show_progress(self) -> bool:
        return bool(self.setup.settings.trainer.get("enable_progress_bar", True))

    def train(self, stage: Stage) -> None:
        """Does nothing if the stage has finished before."""
        folder = self.folder
        if not folder.weights(stage).exists():
            with other_ranks(folder.path, stage, check_training(self.setup.settings)) as rank:
                trained = self.fit(stage, rank)
            assert self.tracker is not None
            self.tracker.flush()
            save_tensors(folder.weights(stage), trained.state_dict())
        folder.checkpoint(stage).unlink(missing_ok=True)

    def fit(self, stage: Stage, rank: Rank) -> GPT | Transcoder:
        settings, path = self.setup.settings, self.folder.checkpoint(stage)
        module: BackboneModule | TranscoderModule
        if stage == "backbone":
            module = BackboneModule(untrained_backbone(self.setup), settings.train)
        else:
            model = load_backbone(self.folder, self.setup)
            module = TranscoderModule(model, self.data, settings.transcoder, settings.seed)
        done = read_checkpoint(path)["global_step"] if path.exists() else 0
        self.data.begin(stage, done)
        if self.tracker is not None:
            self.tracker.begin(stage, done)

        def save(trainer: Trainer) -> None:
            if self.tracker is not None:
                self.tracker.flush()  # first, so that the history never lags the checkpoint
            trainer.save_checkpoint(path, weights_only=False)  # with the optimizer's state

        monitor = LossMonitor(stage, _RATE_KEYS[stage], self.show_progress)
        checkpointer = Checkpointer(module.settings.checkpoint_every, monitor, save)
        callbacks = [monitor, *configured_callbacks(settings, stage), checkpointer]
        trainer = new_trainer(settings, module.settings.steps, callbacks, self.tracker, rank)
        trainer.fit(module, datamodule=self.data, ckpt_path=path if done else None)
        return module.model if isinstance(module, BackboneModule) else module.folded()

    def untrained_control(self) -> tuple[GPT, Transcoder] | None:
        """The model as it was before training, with transcoders of its own."""
        settings = self.setup.settings
        if not settings.analysis.control_steps:
            return None
        model = untrained_backbone(self.setup).requires_grad_(False)
        if settings.transcoder.kind == "neurons":
            return model.to(self.device), Transcoder.of_neurons(model)
        steps = settings.analysis.control_steps
        needed = (
            max(1, steps // settings.transcoder.buffer_reuse) * settings.transcoder.batch_tokens
        )
        smaller = min(needed, settings.transcoder.buffer_tokens)
        brief = settings.transcoder.model_copy(update={"steps": steps, "buffer_tokens": smaller})
        data = GraphDataModule(self.setup.source, settings.model_copy(update={"transcoder": brief}))
        data.begin("transcoder")
        module = TranscoderModule(model, data, brief, settings.seed)
        devices = 1 if self.device.type == "cpu" else [self.device.index or 0]
        monitor = LossMonitor("control", _RATE_KEYS["transcoder"], self.show_progress)
        new_trainer(settings, steps, [monitor], devices=devices, max_time=None).fit(module, data)
        return model.to(self.device), module.folded().to(self.device)
