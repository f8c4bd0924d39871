"""The untrained control: the model as it was before training, with transcoders of its own.

Measurements run on it too, to show what a result would look like if nothing had been learned.
"""

import torch

from graphmech.config.settings import MlpNeurons, TranscoderSettings
from graphmech.models import GPT, Transcoder, neurons_of
from graphmech.store.weights import untrained_backbone
from graphmech.tasks import Setup
from graphmech.training.datamodule import GraphDataModule
from graphmech.training.trainer import new_trainer
from graphmech.training.transcoders import TranscoderModule


def untrained_control(setup: Setup, device: torch.device) -> tuple[GPT, Transcoder] | None:
    """Returns the untrained model and its transcoders, or None if `analysis.control_steps` is 0."""
    settings = setup.settings
    steps = settings.analysis.control_steps
    if not steps:
        return None
    model = untrained_backbone(setup).requires_grad_(False)
    if isinstance(settings.transcoder, MlpNeurons):  # the MLPs' neurons serve as the features
        return model.to(device), neurons_of(model)

    data = GraphDataModule(setup)
    with torch.enable_grad():  # the measurement that asks for the control may have switched it off
        module = TranscoderModule(
            model, data, _shortened(settings.transcoder, steps), settings.seed
        )
        trainer = new_trainer(
            settings,
            "control",
            steps,
            accelerator=device.type,
            devices=1 if device.type == "cpu" else [device.index or 0],
            max_time=None,
            profiler=None,
            limit_val_batches=0,
            enable_progress_bar=False,
        )
        trainer.fit(module, data)
    return model.to(device), module.transcoder().to(device)


def _shortened(settings: TranscoderSettings, steps: int) -> TranscoderSettings:
    """Returns the settings for so few steps, with an activation buffer no larger than those need."""
    batches_needed = max(1, steps // settings.buffer_reuse)
    buffer_tokens = min(settings.buffer_tokens, batches_needed * settings.batch_tokens)
    return settings.model_copy(update={"steps": steps, "buffer_tokens": buffer_tokens})
