"""A job's life: checked, started or resumed, and left with a true status however it ends."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import run_job
from omegaconf import DictConfig

from graphmech.config.settings import Config, validate
from graphmech.errors import GraphmechError, OutOfTime, first_line
from graphmech.launch.composing import Request, one_line_errors, resolve
from graphmech.launch.data_files import with_data_files
from graphmech.launch.inheriting import inherit
from graphmech.launch.refusals import check_limits, refuse_idle_overrides, refuse_misfits
from graphmech.launch.signals import interruptible
from graphmech.launch.trained_on import with_what_was_seen
from graphmech.store import RunFolder, write_atomically
from graphmech.store.completeness import is_whole
from graphmech.store.reuse import (
    check_tokens,
    copy_from_parent,
    keep_prompts,
    parents_examples,
    parents_world,
)
from graphmech.tasks import Setup
from graphmech.tasks.pools import remarks_on

if TYPE_CHECKING:
    from graphmech.launch.pipeline import Pipeline

logger = logging.getLogger(__name__)
_DEV_RUN_LIMITS = {
    "analysis": {"examples": 8, "pairs": 8, "program_examples": 8, "card_examples": 4}
    | dict.fromkeys(("traces", "exact_traces", "shown_traces"), 1),
    "transcoder": {"batch_tokens": 256, "buffer_tokens": 1024},
    "trace": {"max_features": 500},
}
"""`trainer.fast_dev_run` shortens the training. These shorten the rest."""


def start(request: Request) -> Path:
    """Everything is checked first, so that bad input leaves no folder behind."""

    def task(composed: DictConfig) -> Path | GraphmechError:
        folder = RunFolder(Path(HydraConfig.get().runtime.output_dir))
        try:
            folder.refuse_if_used()
            run_new(*prepare(folder, resolve(composed)))
        except GraphmechError as error:
            return error  # Hydra would add lines to one that is raised
        finally:
            with suppress(OSError):
                folder.path.rmdir()  # Hydra made it, and it is empty if the input was refused
        return folder.path

    composed, callbacks = request.composed, request.context.callbacks
    if composed.hydra.launcher._target_.endswith("SlurmLauncher"):
        raise GraphmechError("Hydra would ignore the launcher, and train on this machine; add -m")
    callbacks.on_run_start(config=composed)
    try:
        with one_line_errors():
            returned = run_job(task, composed, "hydra.run.dir", None, request.context)
    except OSError as error:
        raise GraphmechError(
            f"cannot write in {error.filename}: {error.strerror}; choose another out="
        ) from None
    callbacks.on_run_end(config=composed, job_return=returned)
    if isinstance(returned.return_value, GraphmechError):
        raise returned.return_value
    return returned.return_value


def run_new(config: Config, pipeline: "Pipeline") -> None:
    folder = pipeline.folder
    with folder.locked():
        folder.refuse_if_used()
        with _recording(folder):
            folder.write_config(config)
            _run(pipeline)


def carry_on(folder: RunFolder, config: Config | None = None, device: str | None = None) -> None:
    """Finish a run. One that never got going starts from `config`, or from its stored one."""
    with folder.locked():
        folder.refuse_if_unfinished()
        if folder.exists() and is_whole(folder):
            return
        with _recording(folder):
            if folder.world_file.exists() or folder.status().seconds:
                setup = folder.setup()  # which refuses a damaged run before the slow import
                from graphmech.launch.pipeline import Pipeline

                pipeline = Pipeline(folder, setup, device, resumed=True)
            else:
                folder.write_config(config := config or folder.config())
                config, pipeline = prepare(folder, config, device)
                folder.write_config(config)
            _run(pipeline)


def checked_setup(config: Config) -> Setup:
    settings = validate(config)
    check_limits(settings)
    setup = Setup.of(settings, parents_world(settings), parents_examples(settings))
    check_tokens(setup)
    setup = with_what_was_seen(setup)
    refuse_idle_overrides(setup)
    refuse_misfits(setup)
    setup.source.check()
    for remark in remarks_on(setup.files, setup.seen):
        logger.warning(remark)
    return setup


def prepare(
    folder: RunFolder, config: Config, device: str | None = None
) -> tuple[Config, "Pipeline"]:
    config = with_data_files(inherit(config))
    if isinstance(config["trainer"], dict) and config["trainer"].get("fast_dev_run"):
        config = config | {group: config[group] | few for group, few in _DEV_RUN_LIMITS.items()}
    setup = checked_setup(config)
    # Imported only now: torch and Lightning take seconds, and most mistakes are caught above.
    from graphmech.launch.pipeline import Pipeline

    pipeline = Pipeline(folder, setup, device)
    # Sums depend on the threads and the precision, so an exact resume needs them on record.
    trainer = config["trainer"] | {"precision": pipeline.precision}
    return config | {"threads": pipeline.threads, "trainer": trainer}, pipeline


def _run(pipeline: "Pipeline") -> None:
    folder = pipeline.folder
    folder.set_status(state="running", error=None)
    if not folder.world_file.exists():
        copy_from_parent(pipeline.settings, folder)
        keep_prompts(pipeline.prompts, pipeline.setup.task, folder)
        folder.write_setup(pipeline.setup)
    pipeline.run()
    folder.set_status(state="done")
    (folder.path / "error.txt").unlink(missing_ok=True)


@contextmanager
def _recording(folder: RunFolder) -> Iterator[None]:
    try:
        with interruptible():
            yield
    except OutOfTime as stop:
        folder.set_status(state="interrupted", error=str(stop))
        raise
    except Exception as error:
        known, log = isinstance(error, GraphmechError), folder.path / "error.txt"
        message = str(error) if known else f"{type(error).__name__}: {first_line(error)}"
        with suppress(GraphmechError):  # the disk may be full
            folder.set_status(state="failed", error=message)
            write_atomically(log, traceback.format_exc())
        if known:
            raise
        raise GraphmechError(f"{message}; the traceback is in {log}") from error
    except BaseException:
        with suppress(GraphmechError):
            folder.set_status(state="interrupted")
        raise
