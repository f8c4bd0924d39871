"""The ways in which a command ends early."""


class GraphmechError(Exception):
    """Bad input or a failed run. The message is one line: the cause, then the fix."""


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which Lightning would turn into an exit of its own."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
