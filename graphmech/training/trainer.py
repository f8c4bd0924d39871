"""Builds Lightning Trainers from the `trainer` config, and sets up the processes that they run in.

The file has three parts: the DDP ranks, a process's threads and warnings, and the Trainer itself.
`new_trainer`, in the last, is the place to start.
"""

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

# The DDP ranks

SHUTDOWN_TIMEOUT_SECONDS = 10
"""How many seconds a rank waits for the others when they shut down."""
_DDP_TIMEOUT = timedelta(minutes=10)


class Rank(NamedTuple):
    """Which of a job's DDP processes this is. The default is a job's only process."""

    number: int = 0
    port: int = 0
    """Where the ranks meet, or 0 if there is no DDP."""


class _OneMachine(LightningEnvironment):
    """Tells Lightning that all ranks run on this machine, and that graphmech starts them itself.

    It also keeps Lightning from detecting Slurm and requeueing jobs, which is submitit's work.
    """

    creates_processes_externally = True
    main_address = "127.0.0.1"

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


def leave_process_group() -> None:
    """Destroys this rank's DDP process group, or gives up after `SHUTDOWN_TIMEOUT_SECONDS` seconds.

    Call it while the other ranks are still alive, since NCCL waits for them.
    """
    if torch.distributed.is_initialized():
        thread = threading.Thread(target=torch.distributed.destroy_process_group, daemon=True)
        thread.start()
        thread.join(SHUTDOWN_TIMEOUT_SECONDS)


# A process's threads and warnings

_THREADS_VARIABLE = "OMP_NUM_THREADS"
_IGNORED_WARNINGS = (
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
_LIGHTNING_LOG_LEVELS = {
    "lightning.pytorch": logging.WARNING,
    "lightning.fabric": logging.WARNING,
    "lightning.pytorch.profilers": logging.INFO,
    "lightning.pytorch.callbacks": logging.INFO,
}


def default_threads(processes: int) -> int:
    """Returns how many threads each of a job's processes gets, if the user names no number."""
    visible_cores = torch.get_num_threads()
    # Slurm may grant fewer cores than a process can see.
    granted_cores = int(os.environ.get("SLURM_CPUS_PER_TASK") or visible_cores)
    return max(1, min(granted_cores, visible_cores) // processes)


@contextmanager
def training_environment(threads: int) -> Iterator[None]:
    """Sets torch's thread count and silences Lightning's advice, and puts both back afterwards."""
    with _thread_count(threads), _quiet_lightning():
        yield


@contextmanager
def _thread_count(threads: int) -> Iterator[None]:
    previous_threads = torch.get_num_threads()
    previous_variable = os.environ.get(_THREADS_VARIABLE)
    try:
        torch.set_num_threads(threads)
        # Without this variable, Lightning's DDP sets a count of its own.
        os.environ[_THREADS_VARIABLE] = str(threads)
        yield
    finally:
        torch.set_num_threads(previous_threads)
        if previous_variable is None:
            os.environ.pop(_THREADS_VARIABLE, None)
        else:
            os.environ[_THREADS_VARIABLE] = previous_variable


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    previous_levels = {name: logging.getLogger(name).level for name in _LIGHTNING_LOG_LEVELS}
    try:
        _set_log_levels(_LIGHTNING_LOG_LEVELS)
        with warnings.catch_warnings():
            for text in _IGNORED_WARNINGS:
                warnings.filterwarnings("ignore", f"(?s).*{re.escape(text)}")
            yield
    finally:
        _set_log_levels(previous_levels)


def _set_log_levels(levels: Mapping[str, int]) -> None:
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


# The Trainer

_SUPPORTED_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
_MIN_WIDTH_FOR_BFLOAT16 = 64
"""A narrower model loses more on conversions than it gains on products."""
_SET_STEPS = "set train.steps or transcoder.steps"
_RESERVED_KEYS = {
    "max_steps": _SET_STEPS,
    "max_epochs": _SET_STEPS,
    "min_epochs": _SET_STEPS,
    "limit_train_batches": _SET_STEPS,
    "overfit_batches": _SET_STEPS,
    "logger": "use logger=wandb, csv or tensorboard",
    "callbacks": "add to callbacks.backbone or callbacks.transcoder",
    "enable_checkpointing": "set train.checkpoint_every",
    "default_root_dir": "set out",
    "plugins": "drop it",
    "use_distributed_sampler": "drop it",
}
"""The Trainer's arguments that a user may not set, each with what to do instead."""


def new_trainer(
    settings: Settings,
    name: str,
    steps: int,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    rank: Rank = Rank(),  # noqa: B008 (immutable)
    **overrides: Any,
) -> Trainer:
    """Returns a Trainer that runs one epoch of so many steps. `name` labels its progress bar.

    Its arguments are the config's `trainer.*` keys, then the `overrides`, and then graphmech's own.
    """
    arguments = settings.trainer | overrides
    check_arguments(Trainer, arguments, "trainer")
    _refuse_reserved_keys(settings)
    _refuse_other_strategies(arguments)
    arguments["accelerator"] = _resolve_accelerator(arguments.get("accelerator", "auto"))
    if arguments.get("precision") == "auto":
        arguments["precision"] = _auto_precision(arguments["accelerator"], settings)

    callbacks = [DivergenceGuard(), _RestoreSigtermHandler(), *callbacks]
    if arguments.get("val_check_interval") is None:
        arguments["val_check_interval"] = 1
        callbacks.append(ValidationSchedule())
    if isinstance(arguments["val_check_interval"], int):
        # With this, Lightning accepts an interval that is longer than the stage.
        arguments.setdefault("check_val_every_n_epoch", None)
    has_progress_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if arguments.get("enable_progress_bar", True) and not has_progress_bar:
        callbacks.append(StepBar(name))

    arguments.setdefault("num_sanity_val_steps", 0)
    arguments |= {
        "strategy": DDPStrategy(timeout=_DDP_TIMEOUT) if rank.port else "auto",
        "max_steps": steps,
        "max_epochs": 1,
        "callbacks": callbacks,
        "logger": list(loggers),
        "plugins": [_OneMachine(rank), AtomicCheckpoints()],
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "use_distributed_sampler": False,
    }
    try:
        trainer = Trainer(**arguments)
    except Exception as error:  # Lightning raises many kinds for bad arguments
        raise GraphmechError(f"Lightning refuses the trainer.* keys: {first_line(error)}") from None
    if trainer.precision not in _SUPPORTED_PRECISIONS:
        raise GraphmechError(
            f"trainer.precision={trainer.precision} changes the weights' type, and tracing needs "
            f"float32; use one of {', '.join(_SUPPORTED_PRECISIONS)}"
        )
    return trainer


def _refuse_reserved_keys(settings: Settings) -> None:
    for key in sorted(settings.trainer):
        if key in _RESERVED_KEYS:
            raise GraphmechError(f"graphmech sets trainer.{key} itself; {_RESERVED_KEYS[key]}")


def _refuse_other_strategies(arguments: Mapping[str, Any]) -> None:
    strategy = arguments.get("strategy", "auto")
    machines = arguments.get("num_nodes", 1)
    if strategy not in ("auto", "ddp", "ddp_spawn") or machines != 1:
        raise GraphmechError(
            "a run uses one device, or DDP on one machine; set trainer.strategy to auto or ddp, "
            "and leave trainer.num_nodes at 1"
        )


def _resolve_accelerator(accelerator: str) -> str:
    """Returns "cpu" or "cuda". Left to itself, Lightning may take "auto" or "gpu" for Apple's GPU."""
    if accelerator == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if accelerator in ("cuda", "gpu"):
        return "cuda"
    if accelerator == "cpu":
        return "cpu"
    raise GraphmechError(
        f"graphmech does not run on trainer.accelerator={accelerator}; use cpu or cuda"
    )


def has_bfloat16() -> bool:
    """Returns whether this CPU has instructions for bfloat16, and need not emulate it."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _auto_precision(accelerator: str, settings: Settings) -> str:
    """Returns bfloat16 on a CPU where that is faster, and float32 everywhere else, even on a GPU."""
    is_wide_enough = settings.model.d_model >= _MIN_WIDTH_FOR_BFLOAT16
    if accelerator == "cpu" and has_bfloat16() and is_wide_enough:
        return "bf16-mixed"
    return "32-true"


class _RestoreSigtermHandler(Callback):
    """Puts back the SIGTERM handler that Lightning replaces between these two hooks.

    Lightning's own waits for other ranks, and ends a job that submitit means to requeue.
    """

    def on_fit_start(self, *args: Any) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *args: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handler)


def configured_callbacks(
    settings: Settings, folder: RunFolder, stage: Stage, measurements: Mapping[str, Measurement]
) -> list[Callback]:
    """Builds the callbacks that the config lists for a stage, without those that are set to null."""
    # Each callback is given those of these arguments that it takes.
    defaults: dict[str, Any] = {
        "measurements": measurements,
        "dirpath": folder.path / "checkpoints" / stage,
    }
    return [
        build(f"callbacks.{stage}.{name}", config, Callback, **defaults)
        for name, config in settings.callbacks.get(stage, {}).items()
        if config
    ]


def device_overrides(settings: Settings, requested_device: Device, resumed: bool) -> dict[str, Any]:
    """Returns the Trainer's arguments that depend on where the job runs now. They are never stored.

    A device such as "cpu" or "cuda" keeps the configured number of ranks, and with it the batches.
    One with an index, such as "cuda:1", runs a single rank.
    """
    devices = settings.trainer.get("devices", 1)
    device_count = len(devices) if isinstance(devices, list) else devices
    if requested_device is not None:
        device = checked_device(requested_device)
        if device.index is None:
            return {"accelerator": device.type, "devices": device_count}
        return {"accelerator": device.type, "devices": [device.index]}
    if resumed and isinstance(devices, list) and max(devices) >= torch.cuda.device_count():
        return {"devices": device_count}  # the GPUs that it began on are not here
    return {}
