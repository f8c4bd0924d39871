"""Where logged figures go: always to history.csv, and to Weights & Biases if the config asks."""

import csv
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from graphmech.errors import GraphmechError, first_line
from graphmech.metrics.tally import Figures, Table
from graphmech.runs.files import reading, write_table
from graphmech.runs.folder import RunFolder
from graphmech.settings import Settings

logger = logging.getLogger(__name__)

_COLUMNS = ("stage", "step", "metric", "value")
_STAGES = ("backbone", "transcoder")


class Tracker(Logger):
    """One job's log. Each stage has its own step axis."""

    def __init__(self, folder: RunFolder, wandb_run: Any = None) -> None:
        super().__init__()
        self.folder, self.experiment, self.stage = folder, wandb_run, "backbone"
        self.rows: Table = []
        if folder.history_file.exists():
            with reading(folder.history_file) as path, path.open(encoding="utf-8") as file:
                self.rows = [
                    row | {"step": int(row["step"]), "value": float(row["value"])}
                    for row in csv.DictReader(file)
                ]

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The whole config is stored already."""

    def begin(self, stage: str, step: int = 0) -> None:
        """Forget what an interrupted run logged after its checkpoint: those steps come again."""
        self.stage = stage
        self.rows = [row for row in self.rows if row["stage"] != stage or 0 < row["step"] <= step]

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for name, value in metrics.items():
            cells = (self.stage, step or 0, name, float(value))
            self.rows.append(dict(zip(_COLUMNS, cells, strict=True)))
        if self.experiment is not None and self.stage in _STAGES:
            named = {f"{self.stage}/{name}": value for name, value in metrics.items()}
            self.experiment.log(named | {f"{self.stage}/step": step})

    def flush(self) -> None:
        write_table(self.folder.history_file, self.rows, _COLUMNS)

    def log_results(self, figures: Figures) -> None:
        defined = {name: value for name, value in figures.items() if value is not None}
        self.begin("analysis")
        self.log_metrics(defined)
        self.flush()
        if self.experiment is not None:
            self.experiment.summary.update(defined)

    def log_media(self, tables: Mapping[str, Table], pictures: Mapping[str, Path]) -> None:
        if self.experiment is None:
            return
        import wandb

        media: dict[str, Any] = {
            f"tables/{name}": wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
            for name, rows in tables.items()
            if rows
        }
        media |= {f"figures/{name}": wandb.Image(str(path)) for name, path in pictures.items()}
        self.experiment.log(media)


@contextmanager
def tracking(folder: RunFolder, settings: Settings) -> Iterator[Tracker]:
    """The W&B run opens and closes inside the job, since a sweep's jobs may share a process."""
    run = _start_wandb(folder, settings) if settings.logger.kind == "wandb" else None
    exit_code = 1
    try:
        yield Tracker(folder, run)
        exit_code = 0
    finally:
        if run is not None:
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


def _start_wandb(folder: RunFolder, settings: Settings) -> Any:
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    options = settings.logger

    def start(mode: Any) -> Any:
        return wandb.init(
            project=options.project,
            entity=options.entity,
            group=options.group,
            name=options.name or folder.path.resolve().name,
            tags=options.tags,
            id=folder.status().get("wandb_id"),
            resume="allow" if mode == "online" else None,
            config=settings.model_dump(mode="json"),
            dir=folder.path,
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(console="off", init_timeout=30),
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
    for stage in _STAGES:
        run.define_metric(f"{stage}/step")
        run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
    if mode == "online" and not run.offline:
        logger.info("W&B: %s", run.url)
    return run
