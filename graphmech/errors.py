"""The exceptions that users are meant to see, and helpers that word their messages."""

import difflib
from collections.abc import Iterable


class GraphmechError(Exception):
    """Bad input or a failed run. The message is one line: the cause, then the fix."""


class OutOfTime(GraphmechError):
    """The job stopped at its time limit, and can be resumed."""


def first_line(error: BaseException) -> str:
    """Returns the first line of an error's message, or the error's type if the message is empty."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def suggestion(word: str, known: Iterable[str]) -> str | None:
    """Returns "did you mean seed?" for a misspelling such as "sed", or None if no known word is close."""
    close_matches = difflib.get_close_matches(word, list(known), n=1)
    return f"did you mean {close_matches[0]}?" if close_matches else None
