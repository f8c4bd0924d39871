"""Lightning Trainers from the `trainer` config, and the process state that they need."""

import io
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from graphmech.errors import GraphmechError, first_line
from graphmech.runs.config import build, check_arguments
from graphmech.runs.files import write_atomically
from graphmech.runs.ranks import OneMachine, Rank
from graphmech.runs.weights import read_checkpoint
from graphmech.settings import Settings
from graphmech.training.datamodule import Stage

_STEPS = "set train.steps or transcoder.steps"
_OURS = {
    **dict.fromkeys(("max_steps", "max_epochs", "min_steps", "min_epochs"), _STEPS),
    **dict.fromkeys(("limit_train_batches", "overfit_batches"), _STEPS),
    "fast_dev_run": "use experiment=smoke",
    "logger": "use logger=wandb or logger=csv",
    "callbacks": "add to callbacks.backbone or callbacks.transcoder",
    "enable_checkpointing": "set train.checkpoint_every",
    "default_root_dir": "set out",
    "plugins": "drop it",
    "use_distributed_sampler": "drop it",
}
_NOISE = (
    "does not have many workers",
    "resuming from a checkpoint that ended",
    "is smaller than the logging interval",
    "GPU available but not used",
    "`srun` command is available",
    "was called before the ``update`` method",
    "module(s) in eval mode",
    "LeafSpec",
)


class _AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_atomically(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


@contextmanager
def compute_settings(settings: Settings) -> Iterator[None]:
    """Set the thread count and hush Lightning's advice; put both back for whoever comes next."""
    threads = torch.get_num_threads()
    chatty = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [log.level for log in chatty]
    try:
        torch.set_num_threads(settings.threads or threads)
        for log in chatty:
            log.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            for text in _NOISE:
                warnings.filterwarnings("ignore", f"(?s).*{re.escape(text)}")
            yield
    finally:
        torch.set_num_threads(threads)
        for log, level in zip(chatty, levels, strict=True):
            log.setLevel(level)


def configured_callbacks(settings: Settings, stage: Stage) -> list[Callback]:
    nodes = settings.callbacks.get(stage, {})
    return [
        build(f"callbacks.{stage}.{name}", node, Callback) for name, node in nodes.items() if node
    ]


def new_trainer(
    settings: Settings,
    steps: int,
    callbacks: Sequence[Callback] = (),
    logger: Logger | None = None,
    rank: Rank = Rank(),  # noqa: B008 (immutable)
    **changes: Any,
) -> Trainer:
    arguments = settings.trainer | changes
    check_arguments(Trainer, arguments, "trainer")
    for name in sorted(arguments.keys() & _OURS.keys()):
        raise GraphmechError(f"graphmech sets trainer.{name} itself; {_OURS[name]}")
    if (
        arguments.get("strategy", "auto") not in ("auto", "ddp", "ddp_spawn")
        or arguments.get("num_nodes", 1) != 1
    ):
        raise GraphmechError(
            "a run uses one device, or DDP on one machine; set trainer.strategy to auto or ddp, "
            "and leave trainer.num_nodes at 1"
        )
    if arguments.get("accelerator", "auto") == "auto":
        arguments["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    arguments |= {
        "strategy": DDPStrategy(timeout=timedelta(minutes=10)) if rank.port else "auto",
        "max_steps": steps,
        "max_epochs": 1,
        "callbacks": list(callbacks),
        "logger": logger or False,
        "plugins": [OneMachine(rank), _AtomicCheckpoints()],
        "enable_checkpointing": False,
        "enable_progress_bar": False,  # `LossMonitor` draws one that counts steps
        "use_distributed_sampler": False,
    }
    try:
        return Trainer(**arguments)
    except Exception as error:  # Lightning raises many kinds for bad arguments
        raise GraphmechError(f"Lightning refuses the trainer.* keys: {first_line(error)}") from None
