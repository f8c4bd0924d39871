"""Overrides as they were typed."""

from collections.abc import Sequence

from graphmech.errors import GraphmechError


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def refuse(overrides: Sequence[str], keys: Sequence[str], why: str) -> None:
    """Refuses an override of any of the keys, or of one below them."""
    for override in overrides:
        if any(f"{key_of(override)}.".startswith(f"{key}.") for key in keys):
            raise GraphmechError(f"{override} {why}; drop it")
