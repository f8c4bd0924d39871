"""Logs to Weights & Biases: one W&B run for each job, with a step axis for each stage.

The run folder holds all that W&B gets. So once the run has started, a failure of W&B's is only a
warning, and never ends a job.
"""

import logging
import os
import secrets
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from lightning.pytorch.loggers import WandbLogger

from graphmech.config.settings import Settings, Stage, WandbLogging
from graphmech.errors import GraphmechError, first_line
from graphmech.measurements import Table
from graphmech.store import RunFolder

logger = logging.getLogger(__name__)

_INIT_TIMEOUT_SECONDS = 30
_FINISH_TIMEOUT_SECONDS = 300
_RUN_ID_BYTES = 6


def start_wandb(folder: RunFolder, settings: Settings, options: WandbLogging) -> Any:
    """Starts or resumes a job's W&B run, and returns it.

    It logs offline if the server cannot be reached, unless the user insisted on `logger.mode=online`.
    """
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    mode = wandb_mode(options.mode)
    try:
        run = _init_run(folder, settings, options, mode)
    except wandb.errors.Error as error:
        can_fall_back = mode == "online" and options.mode != "online"
        if not can_fall_back:
            raise GraphmechError(
                f"W&B did not start: {first_line(error)}; try logger=csv"
            ) from None
        logger.warning("W&B cannot be reached (%s); logging offline", first_line(error))
        run = _init_run(folder, settings, options, "offline")

    folder.set_status(wandb_id=run.id)
    for stage in get_args(Stage):
        run.define_metric(f"{stage}/step")
        run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
    if mode == "online" and not run.offline:
        logger.info("W&B: %s", run.url)
    return run


def wandb_mode(requested_mode: str) -> str:
    """Returns the mode to log in. It is online only with an API key, so nobody is prompted for one."""
    import wandb

    mode = os.environ.get("WANDB_MODE", "online") if requested_mode == "auto" else requested_mode
    if mode == "online" and not wandb.login(prompt=False, verify=False):
        if requested_mode == "online":
            raise GraphmechError("logger.mode=online needs a W&B key; run `wandb login`")
        return "offline"
    return mode


def _init_run(folder: RunFolder, settings: Settings, options: WandbLogging, mode: Any) -> Any:
    import wandb

    return wandb.init(
        **options.model_dump(include={"project", "entity", "group", "tags"}),
        name=options.name or folder.path.resolve().name,
        id=_run_id(folder, mode),
        resume="allow" if mode == "online" else None,
        config=settings.model_dump(mode="json"),
        dir=folder.path,
        mode=mode,
        reinit="create_new",
        settings=wandb.Settings(
            console="off",
            init_timeout=_INIT_TIMEOUT_SECONDS,
            finish_timeout=_FINISH_TIMEOUT_SECONDS,
        ),
    )


def _run_id(folder: RunFolder, mode: str) -> str:
    """Returns the id of the job's earlier W&B run if that can be resumed, or else a new one.

    Only a run on the server can be resumed. Offline files that share an id overwrite each other.
    """
    earlier_id = folder.status().wandb_id
    if earlier_id and mode == "online":
        was_offline = any(folder.path.glob(f"wandb/offline-run-*-{earlier_id}"))
        if not was_offline:
            return earlier_id
    return secrets.token_hex(_RUN_ID_BYTES)


@contextmanager
def _warn_on_failure(action: str) -> Iterator[None]:
    """Turns any error into a warning that W&B could not do `action`."""
    try:
        yield
    except Exception as error:
        # Python shows a warning once, where a log would repeat it at every step.
        message = f"W&B could not {action} ({first_line(error)}); the job goes on"
        warnings.warn(message, stacklevel=1)


class StageWandbLogger(WandbLogger):
    """Logs one stage's metrics as `<stage>/<name>`, against `<stage>/step`.

    Both stages count their steps from the start, so they cannot share Lightning's one step axis.
    """

    def __init__(self, run: Any, stage: Stage) -> None:
        super().__init__(save_dir=run.settings.root_dir, experiment=run)
        self.stage = stage

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {f"{self.stage}/{name}": value for name, value in metrics.items() if name != "epoch"}
        row[f"{self.stage}/step"] = (step or 0) + 1  # from 1, as in history.csv
        with _warn_on_failure("log the curves"):
            self.experiment.log(row)


def log_summary(run: Any, metrics: Mapping[str, float]) -> None:
    with _warn_on_failure("log the results"):
        run.summary.update(metrics)


def log_media(run: Any, tables: Mapping[str, Table], pictures: Mapping[str, Path]) -> None:
    with _warn_on_failure("log the tables and figures"):
        import wandb

        media: dict[str, Any] = {}
        for name, rows in tables.items():
            if rows:
                columns: list[str | int] = list(rows[0])
                cells = [list(row.values()) for row in rows]
                media[f"tables/{name}"] = wandb.Table(columns, cells)
        for name, path in pictures.items():
            media[f"figures/{name}"] = wandb.Image(str(path))
        run.log(media)


def finish_wandb(run: Any, exit_code: int) -> None:
    """Closes the W&B run, and tells the user how to upload it if it was offline."""
    with _warn_on_failure("finish its run"):
        is_offline = run.offline
        run_directory = Path(run.dir).parent
        run.finish(exit_code)
        if is_offline:
            logger.info("W&B logged offline; to upload it: wandb sync %s", run_directory)
