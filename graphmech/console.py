"""What the package shows on the terminal: its log messages, and its progress bars.

Results go to standard output and everything else to standard error, so that results can be piped.
"""

import codecs
import io
import logging
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

ASIDE = {"aside": True}
"""Pass this as `extra` to log a remark that is not a result, and so goes to standard error."""

_SLOW_AFTER_SECONDS = 1.5
"""The seconds that a loop may take before `with_progress_if_slow` shows its progress bar."""
_TERMINAL_REDRAW_SECONDS = 0.2
_LOG_FILE_REDRAW_SECONDS = 30
"""Long, since in a log file each redraw of a progress bar adds a line."""

_ASCII_FALLBACK = "graphmech.plain"
"""The name under which `_spell_in_ascii` is registered as a handler of encoding errors."""
_ASCII_SPELLINGS = str.maketrans({"→": "->", "ρ": "rho", "–": "-", "…": "..."})


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    """Returns ASCII for the characters that could not be encoded, and the position to go on from."""
    assert isinstance(error, UnicodeEncodeError)
    replacement = error.object[error.start : error.end].translate(_ASCII_SPELLINGS)
    return replacement.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(_ASCII_FALLBACK, _spell_in_ascii)


def fall_back_to_ascii() -> None:
    """Makes `print` write `->` for `→` where the encoding lacks it, as that of a Windows pipe does."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ASCII_FALLBACK)


class _TerminalHandler(logging.Handler):
    """Prints results to standard output, and warnings and asides to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        is_result = record.levelno < logging.WARNING and not hasattr(record, "aside")
        stream = sys.stdout if is_result else sys.stderr
        encoding = stream.encoding or "utf-8"
        text = record.getMessage().encode(encoding, _ASCII_FALLBACK).decode(encoding)
        print(text, file=stream, flush=True)


def show_messages() -> None:
    """Makes the package's log messages appear on the terminal. A second call changes nothing."""
    logger = logging.getLogger("graphmech")
    if not any(isinstance(handler, _TerminalHandler) for handler in logger.handlers):
        logger.addHandler(_TerminalHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False


def progress_bar(name: str, total: int, shown: bool = True, initial: int = 0) -> tqdm:
    """Returns a bar that counts the steps of one stage of a job, from `initial` to `total`."""
    interval = _TERMINAL_REDRAW_SECONDS if sys.stderr.isatty() else _LOG_FILE_REDRAW_SECONDS
    return tqdm(
        desc=f"{name:<10}",
        total=total,
        initial=initial,
        unit="step",
        disable=not shown,
        mininterval=interval,
        maxinterval=interval,
        miniters=1,
    )


def with_progress_if_slow(items: Sequence[T], doing: str) -> Iterable[T]:
    """Returns the items with a progress bar, labelled `doing`, that appears only if they take long."""
    interval = _TERMINAL_REDRAW_SECONDS if sys.stderr.isatty() else _SLOW_AFTER_SECONDS
    return tqdm(items, desc=doing, leave=False, delay=_SLOW_AFTER_SECONDS, mininterval=interval)
