"""Ctrl-C and SIGTERM as one exception."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which Lightning would turn into an exit of its own."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C and SIGTERM raise `Interrupted`, unless a launcher has taken charge of them."""

    def interrupt(number: int, frame: Any) -> None:
        raise Interrupted(number)

    untouched: dict[int, Any] = {signal.SIGINT: signal.default_int_handler}
    untouched[signal.SIGTERM] = signal.SIG_DFL
    on_main = threading.current_thread() is threading.main_thread()
    ours = [n for n, handler in untouched.items() if on_main and signal.getsignal(n) == handler]
    for number in ours:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, untouched[number])
