"""Lightning Trainers from the `trainer` config, and the processes that they run in."""

import logging
import os
import re
import signal
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy

from graphmech.config.settings import Settings, Stage
from graphmech.config.targets import build, check_arguments
from graphmech.errors import GraphmechError, first_line
from graphmech.measurements import Measurement
from graphmech.models.devices import Device, checked_device
from graphmech.store import RunFolder
from graphmech.training.callbacks import ValidationSchedule
from graphmech.training.checkpoints import AtomicCheckpoints, DivergenceGuard
from graphmech.training.stage import StepBar

PATIENCE = 10
"""Seconds."""


class Rank(NamedTuple):
    number: int = 0
    port: int = 0


class OneMachine(LightningEnvironment):
    """Also keeps Lightning from requeueing Slurm jobs, which is submitit's work."""

    creates_processes_externally, main_address = True, "127.0.0.1"

    def __init__(self, rank: Rank) -> None:
        super().__init__()
        self.rank = rank

    @property
    def main_port(self) -> int:
        return self.rank.port

    def local_rank(self) -> int:
        return self.rank.number

    def node_rank(self) -> int:
        return 0


def leave_group() -> None:
    """While the other ranks are still alive, since NCCL waits for them. If one has died, it gives up."""
    if torch.distributed.is_initialized():
        leaving = threading.Thread(target=torch.distributed.destroy_process_group, daemon=True)
        leaving.start()
        leaving.join(PATIENCE)


_THREADS = "OMP_NUM_THREADS"
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
_BFLOAT16_WIDTH = 64
"""A narrower model loses more on conversions than it gains on products."""
_STEPS = "set train.steps or transcoder.steps"
_OURS = {
    **dict.fromkeys(("max_steps", "max_epochs", "min_epochs"), _STEPS),
    **dict.fromkeys(("limit_train_batches", "overfit_batches"), _STEPS),
    "logger": "use logger=wandb, csv or tensorboard",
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
    "exists and is not empty",
    "It is recommended to use `self.log(",
)
_LOG_LEVELS = {
    "lightning.pytorch": logging.WARNING,
    "lightning.fabric": logging.WARNING,
    "lightning.pytorch.profilers": logging.INFO,
    "lightning.pytorch.callbacks": logging.INFO,
}


@contextmanager
def compute_settings(threads: int) -> Iterator[None]:
    """Set the thread count and hush Lightning's advice; put both back for whoever comes next."""
    threads_before = torch.get_num_threads()
    chatty = list(map(logging.getLogger, _LOG_LEVELS))
    levels = [log.level for log in chatty]
    named = os.environ.get(_THREADS)
    try:
        torch.set_num_threads(threads)
        os.environ[_THREADS] = str(threads)  # without it, Lightning's DDP sets a count of its own
        for log in chatty:
            log.setLevel(_LOG_LEVELS[log.name])
        with warnings.catch_warnings():
            for text in _NOISE:
                warnings.filterwarnings("ignore", f"(?s).*{re.escape(text)}")
            yield
    finally:
        torch.set_num_threads(threads_before)
        os.environ.pop(_THREADS, None)
        os.environ.update({} if named is None else {_THREADS: named})
        for log, level in zip(chatty, levels, strict=True):
            log.setLevel(level)


class _OwnSigterm(Callback):
    """Lightning's handler waits for other ranks, and ends a job that submitit means to requeue."""

    def on_fit_start(self, *args: Any) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *args: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handler)


def configured_callbacks(
    settings: Settings, folder: RunFolder, stage: Stage, measurements: Mapping[str, Measurement]
) -> list[Callback]:
    defaults: dict[str, Any] = {"measurements": measurements}
    defaults["dirpath"] = folder.path / "checkpoints" / stage
    nodes = {name: node for name, node in settings.callbacks.get(stage, {}).items() if node}
    return [build(f"callbacks.{stage}.{name}", nodes[name], Callback, **defaults) for name in nodes]


def new_trainer(
    settings: Settings,
    name: str,
    steps: int,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    rank: Rank = Rank(),  # noqa: B008 (immutable)
    **changes: Any,
) -> Trainer:
    arguments = settings.trainer | changes
    check_arguments(Trainer, arguments, "trainer")
    for key in sorted(settings.trainer.keys() & _OURS.keys()):
        raise GraphmechError(f"graphmech sets trainer.{key} itself; {_OURS[key]}")
    strategy, machines = arguments.get("strategy", "auto"), arguments.get("num_nodes", 1)
    if strategy not in ("auto", "ddp", "ddp_spawn") or machines != 1:
        raise GraphmechError(
            "a run uses one device, or DDP on one machine; set trainer.strategy to auto or ddp, "
            "and leave trainer.num_nodes at 1"
        )
    if arguments.get("accelerator", "auto") == "auto":
        arguments["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if arguments["accelerator"] not in ("cpu", "cuda", "gpu"):
        raise GraphmechError(
            f"graphmech does not run on trainer.accelerator={arguments['accelerator']}; use cpu or cuda"
        )
    if arguments["accelerator"] == "gpu":  # which Lightning may take for Apple's
        arguments["accelerator"] = "cuda"
    if arguments.get("precision") == "auto":
        arguments["precision"] = _fastest_precision(arguments["accelerator"], settings)
    callbacks = [DivergenceGuard(), _OwnSigterm(), *callbacks]
    if arguments.get("val_check_interval") is None:
        arguments["val_check_interval"] = 1
        callbacks.append(ValidationSchedule())
    if isinstance(arguments["val_check_interval"], int):  # then it may be longer than a stage
        arguments.setdefault("check_val_every_n_epoch", None)
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if arguments.get("enable_progress_bar", True) and not has_bar:
        callbacks.append(StepBar(name))
    arguments.setdefault("num_sanity_val_steps", 0)
    arguments |= {
        "strategy": DDPStrategy(timeout=timedelta(minutes=10)) if rank.port else "auto",
        "max_steps": steps,
        "max_epochs": 1,
        "callbacks": callbacks,
        "logger": list(loggers),
        "plugins": [OneMachine(rank), AtomicCheckpoints()],
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "use_distributed_sampler": False,
    }
    try:
        trainer = Trainer(**arguments)
    except Exception as error:  # Lightning raises many kinds for bad arguments
        raise GraphmechError(f"Lightning refuses the trainer.* keys: {first_line(error)}") from None
    if trainer.precision not in _PRECISIONS:
        raise GraphmechError(
            f"trainer.precision={trainer.precision} changes the weights' type, and tracing needs "
            f"float32; use one of {', '.join(_PRECISIONS)}"
        )
    return trainer


def has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _fastest_precision(accelerator: str, settings: Settings) -> str:
    is_native = accelerator == "cpu" and has_bfloat16()
    return "bf16-mixed" if is_native and settings.model.d_model >= _BFLOAT16_WIDTH else "32-true"


def placement(settings: Settings, asked: Device, resumed: bool) -> dict[str, Any]:
    """The Trainer's arguments that depend on where a job runs now. They are never stored."""
    devices = settings.trainer.get("devices", 1)
    count = len(devices) if isinstance(devices, list) else devices
    if asked is not None:
        device = checked_device(asked)
        chosen = count if device.index is None else [device.index]
        return {"accelerator": device.type, "devices": chosen}
    if resumed and isinstance(devices, list) and max(devices) >= torch.cuda.device_count():
        return {"devices": count}  # the GPUs that it began on are not here
    return {}


def default_threads(processes: int) -> int:
    """Slurm may grant fewer cores than a process can see."""
    granted = int(os.environ.get("SLURM_CPUS_PER_TASK") or torch.get_num_threads())
    return max(1, min(granted, torch.get_num_threads()) // processes)
