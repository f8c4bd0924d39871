"""The life of one job: it is checked, started or resumed, and left with a true status however it ends.

A new job has two steps. `prepare` completes and checks the config and builds the `Pipeline`, but writes
nothing, so bad input leaves no folder behind. `run_new` then locks the run folder and runs the pipeline.
`start` takes both steps under Hydra, and `resume` finishes a job from what its folder holds.
"""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import run_job as run_under_hydra
from omegaconf import DictConfig

from graphmech.config.settings import Config, validate
from graphmech.errors import GraphmechError, OutOfTime, first_line
from graphmech.launch.composing import Request, resolve
from graphmech.launch.data_files import with_data_files
from graphmech.launch.hydra_errors import one_line_errors
from graphmech.launch.inheriting import inherit
from graphmech.launch.refusals import check_limits, refuse_incompatible_settings
from graphmech.launch.signals import interruptible
from graphmech.launch.trained_on import with_earlier_training
from graphmech.launch.unused_overrides import refuse_unused_overrides
from graphmech.store import RunFolder, write_atomically
from graphmech.store.completeness import is_complete
from graphmech.store.reuse import (
    check_tokens,
    copy_from_parent,
    parents_examples,
    parents_world,
    write_user_prompts,
)
from graphmech.tasks import Setup
from graphmech.tasks.pools import remarks_on

# `Pipeline` is imported only where it is built. It loads torch and Lightning, which takes seconds,
# and most mistakes are caught before that.
if TYPE_CHECKING:
    from graphmech.launch.pipeline import Pipeline

logger = logging.getLogger(__name__)

_TRACEBACK_FILE = "error.txt"
_FAST_DEV_RUN_SIZES = {
    "analysis": {
        "examples": 8,
        "pairs": 8,
        "program_examples": 8,
        "card_examples": 4,
        "traces": 1,
        "exact_traces": 1,
        "shown_traces": 1,
    },
    "transcoder": {"batch_tokens": 256, "buffer_tokens": 1024},
    "trace": {"max_features": 500},
}
"""Lightning's `trainer.fast_dev_run` shortens only the training. These values shorten the rest."""


def start(request: Request) -> Path:
    """Runs the one job that the request describes, and returns its folder."""
    composed = request.composed
    hydra_callbacks = request.context.callbacks
    if composed.hydra.launcher._target_.endswith("SlurmLauncher"):
        raise GraphmechError("Hydra would ignore the launcher, and train on this machine; add -m")

    hydra_callbacks.on_run_start(config=composed)
    try:
        with one_line_errors():
            job_return = run_under_hydra(
                task_function=_run_in_output_dir,
                config=composed,
                job_dir_key="hydra.run.dir",
                job_subdir_key=None,
                hydra_context=request.context,
            )
    except OSError as error:
        raise GraphmechError(
            f"cannot write in {error.filename}: {error.strerror}; choose another out="
        ) from None
    hydra_callbacks.on_run_end(config=composed, job_return=job_return)

    if isinstance(job_return.return_value, GraphmechError):
        raise job_return.return_value
    return job_return.return_value


def _run_in_output_dir(composed: DictConfig) -> Path | GraphmechError:
    """Runs the job in the folder that Hydra has made for it, and returns that folder.

    An expected error is returned too, since Hydra would add lines to one that is raised.
    """
    folder = RunFolder(Path(HydraConfig.get().runtime.output_dir))
    try:
        folder.refuse_if_used()
        config, pipeline = prepare(folder, resolve(composed))
        run_new(config, pipeline)
    except GraphmechError as error:
        return error
    finally:
        with suppress(OSError):
            folder.path.rmdir()  # succeeds only if it is empty, as it is after refused input
    return folder.path


def prepare(
    folder: RunFolder, config: Config, device: str | None = None
) -> tuple[Config, "Pipeline"]:
    """Returns a new job's final config and its pipeline. Raises on bad input, and writes nothing."""
    config = inherit(config)
    config = with_data_files(config)
    if isinstance(config["trainer"], dict) and config["trainer"].get("fast_dev_run"):
        shortened = {group: config[group] | sizes for group, sizes in _FAST_DEV_RUN_SIZES.items()}
        config = config | shortened
    setup = checked_setup(config)

    from graphmech.launch.pipeline import Pipeline

    pipeline = Pipeline(folder, setup, device)
    # Floating-point sums depend on the threads and the precision, so an exact resume needs both.
    trainer = config["trainer"] | {"precision": pipeline.precision}
    return config | {"threads": pipeline.threads, "trainer": trainer}, pipeline


def checked_setup(config: Config) -> Setup:
    """Returns a new job's settings, task and data. Raises if the job cannot run as it was asked to."""
    settings = validate(config)
    check_limits(settings)
    setup = Setup.of(settings, parents_world(settings), parents_examples(settings))
    check_tokens(setup)
    setup = with_earlier_training(setup)
    refuse_unused_overrides(setup)
    refuse_incompatible_settings(setup)
    setup.source.check()
    for remark in remarks_on(setup.files, setup.seen):
        logger.warning(remark)
    return setup


def run_new(config: Config, pipeline: "Pipeline") -> None:
    """Runs a job that `prepare` has returned, in a folder that must not be in use."""
    folder = pipeline.folder
    with folder.locked():
        folder.refuse_if_used()  # another process may have taken it while this job was prepared
        with _recording_failures(folder):
            folder.write_config(config)
            _run_pipeline(pipeline)


def resume(folder: RunFolder, config: Config | None = None, device: str | None = None) -> None:
    """Finishes the job in a folder, from wherever it stopped. A complete run is left as it is.

    A job that never began starts from `config`, as those of a sweep do, or else from its stored config.
    """
    with folder.locked():
        # A command such as `import` that was cut short cannot be resumed, and must be run again.
        folder.refuse_if_unfinished()
        if folder.exists() and is_complete(folder):
            return
        with _recording_failures(folder):
            if _has_begun(folder):
                pipeline = _reopen_pipeline(folder, device)
            else:
                config = config or folder.config()
                folder.write_config(config)  # so that even a job that is refused has one
                final_config, pipeline = prepare(folder, config, device)
                folder.write_config(final_config)
            _run_pipeline(pipeline)


def _has_begun(folder: RunFolder) -> bool:
    """Returns whether the job got as far as storing its setup, whose last file is the world's."""
    # A run that has timed a stage has begun too. If it lacks that file, it is damaged and not new.
    return folder.world_file.exists() or bool(folder.status().seconds)


def _reopen_pipeline(folder: RunFolder, device: str | None) -> "Pipeline":
    setup = folder.setup()  # refuses a damaged run before the slow import

    from graphmech.launch.pipeline import Pipeline

    return Pipeline(folder, setup, device, resumed=True)


def _run_pipeline(pipeline: "Pipeline") -> None:
    """Stores all that the job needs from outside its folder, runs the pipeline, and marks the run done."""
    folder = pipeline.folder
    folder.set_status(state="running", error=None)
    if not folder.world_file.exists():
        copy_from_parent(pipeline.settings, folder)
        write_user_prompts(pipeline.prompts, pipeline.setup.task, folder)
        folder.write_setup(pipeline.setup)
    pipeline.run()
    folder.set_status(state="done")
    (folder.path / _TRACEBACK_FILE).unlink(missing_ok=True)


@contextmanager
def _recording_failures(folder: RunFolder) -> Iterator[None]:
    """Marks the run as interrupted or failed if the block raises, and lets the exception go on.

    An unexpected exception goes on as a `GraphmechError`, which says where its traceback was written.
    """
    try:
        with interruptible():
            yield
    except OutOfTime as error:
        folder.set_status(state="interrupted", error=str(error))
        raise
    except Exception as error:
        is_expected = isinstance(error, GraphmechError)
        message = str(error) if is_expected else f"{type(error).__name__}: {first_line(error)}"
        traceback_file = folder.path / _TRACEBACK_FILE
        with suppress(GraphmechError):  # the disk may be full
            folder.set_status(state="failed", error=message)
            write_atomically(traceback_file, traceback.format_exc())
        if is_expected:
            raise
        raise GraphmechError(f"{message}; the traceback is in {traceback_file}") from error
    except BaseException:  # Ctrl-C, SIGTERM or sys.exit
        with suppress(GraphmechError):
            folder.set_status(state="interrupted")
        raise
