"""Tells whether a run has lost any of its results, and whether resuming it can make them again."""

import logging
from pathlib import Path

from safetensors import safe_open

from graphmech.config.settings import TranscoderSettings, validate
from graphmech.store.files import reading
from graphmech.store.folder import RunFolder

logger = logging.getLogger(__name__)


def is_complete(folder: RunFolder) -> bool:
    """Returns whether the run is done and has all its results, so that resuming has nothing to do.

    Raises if a file is damaged, or if one is lost that cannot be made again.
    """
    status = folder.status()
    if status.stage == "backbone":
        return False  # still in its first stage, it has no result that could be lost
    settings = validate(folder.config())

    # A lost backbone is an error. Training it again might give another model than the one that the
    # run's other files describe.
    _check_weights_are_readable(folder.weights("backbone"))

    results = []  # the files that resuming makes again if they are lost

    should_have_transcoders = (
        isinstance(settings.transcoder, TranscoderSettings)
        and status.stage == "analysis"
        and "transcoder" not in status.skipped
    )
    if should_have_transcoders:
        transcoder_file = folder.weights("transcoder")
        # Lost transcoders are trained again, except by an evaluation, which trains nothing.
        if transcoder_file.exists() or settings.evaluates is not None:
            _check_weights_are_readable(transcoder_file)
        results.append(transcoder_file)

    if status.state != "done":
        return False
    results.append(folder.metrics_file)
    lost = [path.name for path in results if not path.exists()]
    if lost:
        logger.warning("%s has lost %s, which is made again", folder.path, ", ".join(lost))
        return False
    folder.history()  # raises if history.csv or metrics.json is damaged
    return True


def _check_weights_are_readable(path: Path) -> None:
    """Raises if a safetensors file is missing or damaged. Opening it checks its header and its length."""
    with reading(path), safe_open(path, "numpy"):
        pass
