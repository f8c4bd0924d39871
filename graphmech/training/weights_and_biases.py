"""One W&B run for each job, with a step axis for each stage."""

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
FINISH_SECONDS = 300


@contextmanager
def survived(doing: str) -> Iterator[None]:
    """The run folder holds all that W&B gets, so no failure of W&B's need end a job."""
    try:
        yield
    except Exception as error:
        # Python shows a warning once, where a log would repeat it at every step.
        warnings.warn(f"W&B could not {doing} ({first_line(error)}); the job goes on", stacklevel=1)


class StageWandbLogger(WandbLogger):
    """Both Trainers count their steps from 0, so they cannot share Lightning's one axis."""

    def __init__(self, run: Any, stage: Stage) -> None:
        super().__init__(save_dir=run.settings.root_dir, experiment=run)
        self.stage = stage

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        logged = {name: value for name, value in metrics.items() if name != "epoch"}
        logged["step"] = (step or 0) + 1
        with survived("log the curves"):
            self.experiment.log({f"{self.stage}/{name}": logged[name] for name in logged})


@survived("log the tables and figures")
def log_media(run: Any, tables: Mapping[str, Table], pictures: Mapping[str, Path]) -> None:
    import wandb

    media: dict[str, Any] = {}
    for name, rows in tables.items():
        if rows:
            media[f"tables/{name}"] = wandb.Table(list(rows[0]), [[*row.values()] for row in rows])
    run.log(media | {f"figures/{name}": wandb.Image(str(path)) for name, path in pictures.items()})


@survived("finish its run")
def finish_wandb(run: Any, exit_code: int) -> None:
    offline, where = run.offline, Path(run.dir).parent
    run.finish(exit_code)
    if offline:
        logger.info("W&B logged offline; to upload it: wandb sync %s", where)


def wandb_mode(asked: str) -> str:
    """Online only where a key is at hand, so that nobody is ever prompted for one."""
    import wandb

    mode = os.environ.get("WANDB_MODE", "online") if asked == "auto" else asked
    if mode == "online" and not wandb.login(prompt=False, verify=False):
        if asked == "online":
            raise GraphmechError("logger.mode=online needs a W&B key; run `wandb login`")
        return "offline"
    return mode


def start_wandb(folder: RunFolder, settings: Settings, options: WandbLogging) -> Any:
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    # Only a run on the server can be resumed. Offline files that share an id overwrite each other.
    earlier = folder.status().wandb_id
    on_server = earlier and not any(folder.path.glob(f"wandb/offline-run-*-{earlier}"))

    def start(mode: Any) -> Any:
        return wandb.init(
            **options.model_dump(include={"project", "entity", "group", "tags"}),
            name=options.name or folder.path.resolve().name,
            id=earlier if on_server and mode == "online" else secrets.token_hex(6),
            resume="allow" if mode == "online" else None,
            config=settings.model_dump(mode="json"),
            dir=folder.path,
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(console="off", init_timeout=30, finish_timeout=FINISH_SECONDS),
        )

    mode = wandb_mode(options.mode)
    try:
        run = start(mode)
    except wandb.errors.Error as error:
        if mode != "online" or options.mode == "online":
            raise GraphmechError(
                f"W&B did not start: {first_line(error)}; try logger=csv"
            ) from None
        logger.warning("W&B cannot be reached (%s); logging offline", first_line(error))
        run = start("offline")
    folder.set_status(wandb_id=run.id)
    for stage in get_args(Stage):
        run.define_metric(f"{stage}/step")
        run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
    if mode == "online" and not run.offline:
        logger.info("W&B: %s", run.url)
    return run
