"""The one exception that users are meant to see."""


class GraphmechError(Exception):
    """Bad input or a failed run. The message is one line: the cause, then the fix."""


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
