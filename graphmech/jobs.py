"""A job's life: checked, started or resumed, and left with a true status however it ends."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from graphmech.errors import GraphmechError, first_line
from graphmech.runs.config import Config
from graphmech.runs.files import write_atomically
from graphmech.runs.folder import RunFolder
from graphmech.runs.setup import Setup, inherit
from graphmech.signals import interruptible


def start(path: Path, config: Config, overrides: Sequence[str]) -> None:
    """Everything is checked first, so that bad input leaves no folder behind."""
    folder = RunFolder(path)
    folder.refuse_if_used()
    config, setup = _prepare(inherit(config, overrides))
    with folder.locked():
        folder.refuse_if_used()
        with _recording(folder):
            folder.write_config(config)
            _run(folder, setup)


def carry_on(
    folder: RunFolder, config: Config | None = None, overrides: Sequence[str] = ()
) -> None:
    """Finish a run. One that never got going starts from `config`, or from its stored one."""
    with folder.locked():
        if folder.exists() and folder.status()["state"] == "done":
            return
        with _recording(folder):
            if folder.world_file.exists() or folder.status()["seconds"]:
                setup = Setup.load(folder)
            else:
                config = config or folder.config()
                folder.write_config(config)
                config, setup = _prepare(inherit(config, overrides))
                folder.write_config(config)
            _run(folder, setup)


def _prepare(config: Config) -> tuple[Config, Setup]:
    setup = Setup.create(config)
    # Imported only now: torch and Lightning take seconds, and most mistakes are caught above.
    import torch

    from graphmech.runs.stages import check_training

    processes = check_training(setup.settings)
    # Sums depend on the number of threads, so an exact resume needs it on record.
    threads = setup.settings.threads or max(1, torch.get_num_threads() // processes)
    settings = setup.settings.model_copy(update={"threads": threads})
    return config | {"threads": threads}, Setup(settings, setup.task)


def _run(folder: RunFolder, setup: Setup) -> None:
    folder.set_status(state="running", error=None)
    if not folder.world_file.exists():
        setup.save(folder)
    from graphmech.pipeline import run_stages

    run_stages(folder, setup)
    folder.set_status(state="done")
    (folder.path / "error.txt").unlink(missing_ok=True)


@contextmanager
def _recording(folder: RunFolder) -> Iterator[None]:
    try:
        with interruptible():
            yield
    except Exception as error:
        known = isinstance(error, GraphmechError)
        message = str(error) if known else f"{type(error).__name__}: {first_line(error)}"
        with suppress(GraphmechError):  # the disk may be full
            folder.set_status(state="failed", error=message)
            write_atomically(folder.path / "error.txt", traceback.format_exc())
        if known:
            raise
        raise GraphmechError(
            f"{message}; the traceback is in {folder.path / 'error.txt'}"
        ) from error
    except BaseException:
        with suppress(GraphmechError):
            folder.set_status(state="interrupted")
        raise
