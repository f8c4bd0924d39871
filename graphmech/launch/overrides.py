"""Overrides as they were typed."""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.types import Quote, QuotedString

from graphmech.errors import GraphmechError

_FOLDERS = ("out", "hydra.run.dir", "hydra.sweep.dir")
_PATHS = (*_FOLDERS, "from_run", "init_from", "graph.file", "data.train_file", "data.test_file")
_LEFT_TO_HYDRA = re.compile(r"null|(choice|glob|sort|shuffle)\(.*\)|.*['\"],['\"].*")


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def with_path_as_typed(override: str) -> str:
    """In quotes, or Hydra would read `1.10` as a number, and refuse `größe`."""
    written, _, value = override.partition("=")
    if key_of(override) not in _PATHS or not value or _LEFT_TO_HYDRA.fullmatch(value):
        return override
    if value[0] == value[-1] and value[0] in "'\"":
        paths = [value[1:-1].replace(f"\\{value[0]}", value[0])]
    else:  # a comma parts the values of a sweep, which has only one folder
        paths = [value] if key_of(override) in _FOLDERS else re.split(r"(?<!\\),", value)
        paths = [re.sub(r"\\([ ,])", r"\1", path) for path in paths]
    texts = (os.path.expanduser(path) for path in paths)  # noqa: PTH111 (which keeps the rest as typed)
    quoted = (t if t == "null" else QuotedString(t, Quote.single).with_quotes() for t in texts)
    return f"{written}={','.join(quoted)}"


def refuse(overrides: Sequence[str], keys: Sequence[str], why: str) -> None:
    """Refuses an override of any of the keys, or of one below them."""
    for override in overrides:
        if any(f"{key_of(override)}.".startswith(f"{key}.") for key in keys):
            raise GraphmechError(f"{override} {why}; drop it")
