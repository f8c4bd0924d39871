"""What `loops=` does: a looped model and its setup, at another number of loops."""

from dataclasses import replace
from numbers import Integral

from graphmech.config.settings import MAX_DEPTH, OwnNeurons
from graphmech.errors import GraphmechError
from graphmech.models import GPT
from graphmech.models.loops import with_loops
from graphmech.tasks import Setup
from graphmech.tasks.setup import was_looped


def looped(setup: Setup, model: GPT, loops: int) -> tuple[Setup, GPT]:
    """The setup and the model with so many loops. The weights are shared, and not copied."""
    if not was_looped(setup.settings, setup.trainings):
        raise GraphmechError(
            f"loops={loops!r} needs a looped model, and this one runs each layer once; drop it"
        )
    most = (MAX_DEPTH - 1) // (model.settings.layers - 1)
    if isinstance(loops, bool) or not isinstance(loops, Integral) or not 1 <= loops <= most:
        raise GraphmechError(f"loops={loops!r} is not allowed; use a whole number from 1 to {most}")
    if loops == model.settings.loops:
        return setup, model
    model = with_loops(model, int(loops))
    # Transcoders fit one depth, so the model is traced through its own neurons.
    changes = {"model": model.settings, "transcoder": OwnNeurons(kind="neurons")}
    return replace(setup, settings=setup.settings.model_copy(update=changes)), model
