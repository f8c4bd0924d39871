"""Implements `loops=`, which runs a looped model for another number of loops.

A looped model runs its first layer once, and then repeats its other layers with the same weights.
"""

from dataclasses import replace
from numbers import Integral

from graphmech.config.settings import MAX_DEPTH, MlpNeurons
from graphmech.errors import GraphmechError
from graphmech.models import GPT
from graphmech.models.loops import with_loops
from graphmech.tasks import Setup
from graphmech.tasks.setup import was_looped


def change_loops(setup: Setup, model: GPT, loops: int) -> tuple[Setup, GPT]:
    """Returns a setup and a model with that many loops. The new model shares the old one's weights."""
    _check_loops(setup, model, loops)
    if loops == model.settings.loops:
        return setup, model
    model = with_loops(model, int(loops))
    # Transcoders are trained for one depth, so the new model is traced through its own neurons.
    changes = {"model": model.settings, "transcoder": MlpNeurons(kind="neurons")}
    return replace(setup, settings=setup.settings.model_copy(update=changes)), model


def _check_loops(setup: Setup, model: GPT, loops: int) -> None:
    """Raises unless the model is a looped one, and can run that many loops."""
    if not was_looped(setup.settings, setup.trainings):
        raise GraphmechError(
            f"loops={loops!r} needs a looped model, and this one runs each layer once; drop it"
        )
    repeated_layers = model.settings.layers - 1  # The settings refuse loops with only one layer.
    max_loops = (MAX_DEPTH - 1) // repeated_layers
    is_whole_number = isinstance(loops, Integral) and not isinstance(loops, bool)
    if not is_whole_number or not 1 <= loops <= max_loops:
        raise GraphmechError(
            f"loops={loops!r} is not allowed; use a whole number from 1 to {max_loops}"
        )
