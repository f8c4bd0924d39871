"""What a run has lost, and whether resuming it can make that again."""

import logging

from safetensors import safe_open

from graphmech.config.settings import TranscoderSettings, validate
from graphmech.store.files import reading
from graphmech.store.folder import RunFolder

logger = logging.getLogger(__name__)


def is_whole(folder: RunFolder) -> bool:
    """Whether it is done and lacks nothing. Raises if it lacks what cannot be made again."""
    status = folder.status()
    if status.stage == "backbone":
        return False
    settings, stages = validate(folder.config()), ["backbone"]
    if status.stage == "analysis" and "transcoder" not in status.skipped:
        stages += ["transcoder"] * isinstance(settings.transcoder, TranscoderSettings)
    # A backbone trained anew need not be the model that the other files describe.
    for stage in stages:
        if stage == "backbone" or settings.evaluates or folder.weights(stage).exists():
            with reading(folder.weights(stage)) as path, safe_open(path, "numpy"):
                pass
    if status.state != "done":
        return False
    results = [*map(folder.weights, stages), folder.metrics_file]
    if lost := [path.name for path in results if not path.exists()]:
        logger.warning("%s has lost %s, which is made again", folder.path, ", ".join(lost))
        return False
    folder.history()
    return True
