"""Reads overrides as the user typed them, such as `train.steps=500`, `+graph.size=3` or `~recipe`."""

import os
import re
from collections.abc import Iterable, Sequence

from hydra.core.override_parser.types import Quote, QuotedString

from graphmech.errors import GraphmechError

_OUTPUT_FOLDER_KEYS = ("out", "hydra.run.dir", "hydra.sweep.dir")
_INPUT_PATH_KEYS = ("from_run", "init_from", "graph.file", "data.train_file", "data.test_file")
_HYDRA_SYNTAX = re.compile(
    r"""
    null
    | (choice|glob|sort|shuffle)\(.*\)  # one of Hydra's sweep functions
    | .*['"],['"].*                     # several values that are in quotes already
    """,
    re.VERBOSE,
)
"""Matches a value that is not a plain path, and so is left for Hydra to read."""
_UNESCAPED_COMMA = re.compile(r"(?<!\\),")
_ESCAPED_SPACE_OR_COMMA = re.compile(r"\\([ ,])")


def key_of(override: str) -> str:
    """Returns "graph.size" for `+graph.size=3`."""
    return override.lstrip("+~").partition("=")[0]


def keys_of(overrides: Iterable[str]) -> set[str]:
    return {key_of(override) for override in overrides}


def group_of(key: str) -> str:
    """Returns "train" for the key "train.optimizer.lr"."""
    return key.partition(".")[0]


def refuse_overrides(overrides: Sequence[str], keys: Sequence[str], reason: str) -> None:
    """Raises if an override sets one of the keys, or a key below one, as `model.heads` is below `model`."""
    for override in overrides:
        overridden_key = key_of(override)
        if any(overridden_key == key or overridden_key.startswith(f"{key}.") for key in keys):
            raise GraphmechError(f"{override} {reason}; drop it")


def with_path_quoted(override: str) -> str:
    """Returns the override with its value in quotes if that is a path, and otherwise as it is.

    Without quotes, Hydra would read the folder `1.10` as the number 1.1, and would refuse `größe`.
    So `graph.file=1.10,größe` becomes `graph.file='1.10','größe'`.
    """
    key = key_of(override)
    before_equals, _, value = override.partition("=")
    is_path = key in _OUTPUT_FOLDER_KEYS or key in _INPUT_PATH_KEYS
    if not is_path or not value or _HYDRA_SYNTAX.fullmatch(value):
        return override
    # A sweep may run over several inputs, but has only one output folder.
    paths = _paths_in(value, may_be_several=key in _INPUT_PATH_KEYS)
    return f"{before_equals}={','.join(_quoted(path) for path in paths)}"


def _paths_in(value: str, may_be_several: bool) -> list[str]:
    """Returns the paths in an override's value, without the user's own quotes and backslash escapes."""
    first_character = value[0]
    is_quoted = first_character in "'\"" and value[-1] == first_character
    if is_quoted:
        escaped_quote = f"\\{first_character}"
        return [value[1:-1].replace(escaped_quote, first_character)]
    paths = _UNESCAPED_COMMA.split(value) if may_be_several else [value]
    return [_ESCAPED_SPACE_OR_COMMA.sub(r"\1", path) for path in paths]


def _quoted(path: str) -> str:
    """Returns the path in Hydra's quotes, with `~` expanded. The value `null` stays bare."""
    if path == "null":
        return path
    expanded = os.path.expanduser(path)  # noqa: PTH111 (pathlib would also normalise the rest)
    return QuotedString(expanded, Quote.single).with_quotes()
