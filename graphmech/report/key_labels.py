"""A swept key's values as labels in a figure. They may be whole paths, or lists of settings."""

import textwrap
from collections.abc import Iterable
from itertools import takewhile

import pandas

_LINE_CHARACTERS = 20
_CHARACTER_INCHES, _LINE_INCHES = 0.08, 0.17


def without_shared_folders(values: pandas.Series) -> pandas.Series:
    paths = values.map(lambda value: ("null" if pandas.isna(value) else str(value)).split("/"))
    folders = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    return paths.map(lambda path: "/".join(path[shared:]))


def wrapped(text: str) -> str:
    return textwrap.fill(text, _LINE_CHARACTERS, break_on_hyphens=False)


def inches(labels: Iterable[str]) -> tuple[float, float]:
    """About the width and the height of a box that holds any one of them."""
    lines = [label.split("\n") for label in labels] or [[""]]
    longest = max(len(line) for one in lines for line in one)
    return _CHARACTER_INCHES * longest, _LINE_INCHES * max(map(len, lines))
