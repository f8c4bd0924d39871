"""Turns Ctrl-C and SIGTERM into one exception, so that a job can record that it was interrupted."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DEFAULT_HANDLERS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Interrupted(BaseException):
    """A signal asked the process to stop.

    It is not a KeyboardInterrupt, which Lightning would turn into an exit of its own.
    """

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number

    @property
    def exit_code(self) -> int:
        """The code by which a shell reports that this signal ended a process."""
        return 128 + self.signal_number


@contextmanager
def interruptible() -> Iterator[None]:
    """Makes Ctrl-C and SIGTERM raise `Interrupted` in the block, unless a launcher handles them itself."""

    def raise_interrupted(signal_number: int, frame: Any) -> None:
        raise Interrupted(signal_number)

    replaced_signals = []
    if threading.current_thread() is threading.main_thread():  # no other thread may set handlers
        for signal_number, default_handler in _DEFAULT_HANDLERS.items():
            if signal.getsignal(signal_number) == default_handler:
                signal.signal(signal_number, raise_interrupted)
                replaced_signals.append(signal_number)
    try:
        yield
    finally:
        for signal_number in replaced_signals:
            signal.signal(signal_number, _DEFAULT_HANDLERS[signal_number])
