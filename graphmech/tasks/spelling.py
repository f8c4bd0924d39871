"""How a word is spelled in the text of a prompt.

Spaces, bars and commas separate words, so a word that holds one is written in double quotes, with JSON's
escapes. The exception is the label of a grid's *cell*, such as `(0,1)`, which needs no quotes when typed.
"""

import json
import re
from functools import lru_cache

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.text import tidy_label

QUOTED_TEXT = r'"(?:[^"\\]|\\.)*"'
_COORDINATES = r" *[\w.+-]+(?: *, *[\w.+-]+)+ *"
CELL = re.compile(rf"\({_COORDINATES}\)|\[{_COORDINATES}\]")

WORD = re.compile(rf'{QUOTED_TEXT}|[|,]|[^\s|,"]+|"')
"""A quoted word, a bar or a comma, a bare word, or else a stray quote."""
WORD_WITH_CELLS = re.compile(rf'{QUOTED_TEXT}|[|,]|(?:[^\s|,"(\[]+|{CELL.pattern}|[(\[])+|"')
"""The same, except that a bare word runs on through the commas and spaces inside a cell."""

_SEPARATOR_OR_NOTHING = re.compile(r'[\s|,"]|^$')


def needs_quotes(word: str) -> bool:
    """Returns whether the word is empty, or holds a character at which words are split."""
    return _SEPARATOR_OR_NOTHING.search(word) is not None


def quoted(word: str) -> str:
    return json.dumps(word, ensure_ascii=False)


def unquoted(word: str) -> str:
    """Returns the text inside a word's quotes, or the word itself if it has none."""
    if not word.startswith('"'):
        return word
    try:
        return json.loads(word, strict=False)
    except ValueError:
        raise GraphmechError(
            f"cannot read the quoted label at {word}; close the quote, "
            'and write \\" or \\\\ for a quote or backslash inside it'
        ) from None


@lru_cache(maxsize=2**16)
def canonical_label(label: str) -> str:
    """Returns one spelling for all the ways to write a label: `(0, 1)` is `(0,1)`."""
    label = tidy_label(label)
    return label.replace(" ", "") if CELL.fullmatch(label) else label
