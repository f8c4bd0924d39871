"""The untrained control: the model as it was before training, with transcoders of its own."""

from typing import Any

import torch

from graphmech.config.settings import OwnNeurons
from graphmech.models import GPT, Transcoder, neurons_of
from graphmech.store.weights import untrained_backbone
from graphmech.tasks import Setup
from graphmech.training.datamodule import GraphDataModule
from graphmech.training.trainer import new_trainer
from graphmech.training.transcoders import TranscoderModule


def untrained_control(setup: Setup, device: torch.device) -> tuple[GPT, Transcoder] | None:
    settings = setup.settings
    full = setup.settings.transcoder
    steps = setup.settings.analysis.control_steps
    if not steps:
        return None
    model = untrained_backbone(setup).requires_grad_(False)
    if isinstance(full, OwnNeurons):
        return model.to(device), neurons_of(model)
    tokens = min(full.buffer_tokens, max(1, steps // full.buffer_reuse) * full.batch_tokens)
    brief = full.model_copy(update={"steps": steps, "buffer_tokens": tokens})
    data = GraphDataModule(setup)
    devices = 1 if device.type == "cpu" else [device.index or 0]
    plain: dict[str, Any] = {"accelerator": device.type, "devices": devices, "max_time": None}
    plain |= {"profiler": None, "limit_val_batches": 0, "enable_progress_bar": False}
    with torch.enable_grad():
        module = TranscoderModule(model, data, brief, settings.seed)
        new_trainer(settings, "control", steps, **plain).fit(module, data)
    return model.to(device), module.transcoder().to(device)
