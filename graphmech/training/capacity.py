"""Refuses a job that cannot fit in its device's memory, before any training.

The estimates err low, so that nothing that would fit is refused. For the same reason each large
allocation is compared with the whole memory by itself.
"""

import psutil
import torch

from graphmech.config.settings import ModelSettings, TranscoderSettings
from graphmech.errors import GraphmechError
from graphmech.tasks import Setup

_BYTES_PER_FLOAT = 4
_BYTES_PER_GB = 2**30
_COPIES_OF_A_PARAMETER = 4
"""The parameter, its gradient, and Adam's two moments."""
_COPIES_OF_AN_ACTIVATION = 3
"""A feature's pre-activation, its activation, and a gradient."""
_VECTORS_SAVED_PER_LAYER = 8
"""How many vectors as wide as the residual stream a layer saves per token for the backward pass."""
_EXAMPLES_FOR_MEAN_LENGTH = 10


def check_memory(setup: Setup, device: torch.device, with_transcoders: bool) -> None:
    """Raises if a batch, the transcoders or their activation buffer would not fit."""
    _check_fits(_floats_for_a_batch(setup), device, keys_to_lower="train.rows")

    model = setup.settings.model
    transcoder = setup.settings.transcoder
    if with_transcoders and isinstance(transcoder, TranscoderSettings):
        _check_fits(
            _floats_for_transcoders(model, transcoder),
            device,
            keys_to_lower="transcoder.features or transcoder.batch_tokens",
        )
        _check_fits(
            _floats_for_the_buffer(model, transcoder),
            device,
            keys_to_lower="transcoder.buffer_tokens",
        )


def _floats_for_a_batch(setup: Setup) -> float:
    """Returns the number of activations and logits in one of the backbone's steps."""
    model = setup.settings.model
    examples = setup.source.examples("val", _EXAMPLES_FOR_MEAN_LENGTH)
    mean_length = sum(len(example.tokens) for example in examples) / len(examples)
    floats_per_layer = _VECTORS_SAVED_PER_LAYER * model.d_model + model.d_mlp
    floats_per_token = model.depth * floats_per_layer + len(setup.task.vocab)
    return setup.settings.train.rows * mean_length * floats_per_token


def _floats_for_transcoders(model: ModelSettings, transcoder: TranscoderSettings) -> int:
    """Returns the number of weights, optimizer states and activations of all features."""
    decoder_vectors = model.depth if transcoder.kind == "cross_layer" else 1
    weights_per_feature = (1 + decoder_vectors) * model.d_model  # the 1 is the encoder's vector
    floats_per_feature = (
        _COPIES_OF_A_PARAMETER * weights_per_feature
        + _COPIES_OF_AN_ACTIVATION * transcoder.batch_tokens
    )
    return model.depth * transcoder.features * floats_per_feature


def _floats_for_the_buffer(model: ModelSettings, transcoder: TranscoderSettings) -> int:
    floats_per_token = 2 * model.depth * model.d_model  # each MLP's input and its output
    return transcoder.buffer_tokens * floats_per_token


def _check_fits(floats: float, device: torch.device, keys_to_lower: str) -> None:
    needed_bytes = _BYTES_PER_FLOAT * floats
    total_bytes = _total_memory(device)
    if needed_bytes > total_bytes:
        raise GraphmechError(
            f"training would need over {needed_bytes / _BYTES_PER_GB:,.0f} GB, and this "
            f"{device.type} has {total_bytes / _BYTES_PER_GB:,.0f}; lower {keys_to_lower}"
        )


def _total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(psutil.virtual_memory().total)
