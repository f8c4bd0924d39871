"""Jobs whose stages a benchmark runs by itself."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphmech.launch.composing import compose
from graphmech.launch.inheriting import inherit
from graphmech.launch.job import checked_setup
from graphmech.launch.pipeline import Pipeline
from graphmech.store.folder import RunFolder
from graphmech.store.reuse import copy_from_parent
from graphmech.training.loggers import JobLog
from graphmech.training.trainer import training_environment


@contextmanager
def scratch_job(*overrides: str) -> Iterator[tuple[Pipeline, JobLog]]:
    """A job that is ready to train, in a folder that is thrown away."""
    setup = checked_setup(inherit(compose(overrides)))
    with tempfile.TemporaryDirectory() as path:
        pipeline = Pipeline(RunFolder(Path(path)), setup)
        copy_from_parent(setup.settings, pipeline.folder)
        with training_environment(pipeline.threads), JobLog(pipeline.folder, setup.settings) as log:
            yield pipeline, log
