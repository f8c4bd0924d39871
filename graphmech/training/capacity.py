"""Whether a job fits its machine. The estimates err low, so that nothing that would fit is refused."""

import psutil
import torch

from graphmech.config.settings import TranscoderSettings
from graphmech.errors import GraphmechError
from graphmech.tasks import Setup

_FLOAT_BYTES = 4
_COPIES_OF_A_PARAMETER = 4
"""Itself, its gradient, and the optimizer's two."""
_STREAMS_KEPT_IN_A_LAYER = 8
_EXAMPLES_SAMPLED = 10


def memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(psutil.virtual_memory().total)


def check_memory(setup: Setup, device: torch.device, with_transcoders: bool) -> None:
    settings, model = setup.settings, setup.settings.model
    examples = setup.source.examples("val", _EXAMPLES_SAMPLED)
    row = sum(len(example.tokens) for example in examples) / len(examples)
    per_token = model.depth * (_STREAMS_KEPT_IN_A_LAYER * model.d_model + model.d_mlp)
    floats = {"train.rows": settings.train.rows * row * (per_token + len(setup.task.vocab))}
    if with_transcoders and isinstance(own := settings.transcoder, TranscoderSettings):
        matrices = 1 + (model.depth if own.kind == "cross_layer" else 1)
        per_feature = _COPIES_OF_A_PARAMETER * matrices * model.d_model + 3 * own.batch_tokens
        held = model.depth * own.features * per_feature
        floats["transcoder.features or transcoder.batch_tokens"] = held
        floats["transcoder.buffer_tokens"] = 2 * model.depth * own.buffer_tokens * model.d_model
    for keys, count in floats.items():
        if (needed := _FLOAT_BYTES * count) > (there := memory_of(device)):
            raise GraphmechError(
                f"training would need over {needed / 2**30:,.0f} GB, and this {device.type} has "
                f"{there / 2**30:,.0f}; lower {keys}"
            )
