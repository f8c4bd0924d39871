"""The package's messages on the terminal."""

import codecs
import io
import logging
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
_PATIENCE = 1.5
"""Seconds."""
_PLAINER = "graphmech.plain"
ASIDE = {"aside": True}
"""The `extra` of a message that is no result, and so must stay out of piped output."""


class _Terminal(logging.Handler):
    """Results go to standard output, and warnings to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        aside = record.levelno >= logging.WARNING or hasattr(record, "aside")
        stream = sys.stderr if aside else sys.stdout
        encoding = stream.encoding or "utf-8"
        text = record.getMessage().encode(encoding, _PLAINER).decode(encoding)
        print(text, file=stream, flush=True)


def _in_plain_letters(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    letters = str.maketrans({"→": "->", "ρ": "rho", "–": "-", "…": "..."})
    plain = error.object[error.start : error.end].translate(letters)
    return plain.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(_PLAINER, _in_plain_letters)


def spare_narrow_consoles() -> None:
    """Such as a pipe on Windows, whose encoding lacks → and ρ."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_PLAINER)


def show_messages() -> None:
    logger = logging.getLogger("graphmech")
    if not any(isinstance(handler, _Terminal) for handler in logger.handlers):
        logger.addHandler(_Terminal())
        logger.setLevel(logging.INFO)
        logger.propagate = False


def progress_bar(name: str, total: int, shown: bool = True, initial: int = 0) -> tqdm:
    pause = 0.2 if sys.stderr.isatty() else 30  # a log file wants few lines
    pacing = {"mininterval": pause, "maxinterval": pause, "miniters": 1, "initial": initial}
    return tqdm(desc=f"{name:<10}", total=total, unit="step", disable=not shown, **pacing)


def if_slow(items: Sequence[T], doing: str) -> Iterable[T]:
    """The items, with a progress bar that appears only if they take long."""
    pause = 0.2 if sys.stderr.isatty() else _PATIENCE
    return tqdm(items, doing, leave=False, delay=_PATIENCE, mininterval=pause)
