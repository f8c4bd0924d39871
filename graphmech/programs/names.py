"""Names that Python accepts, and small pieces of English, for both kinds of program."""

import keyword
import re
from collections.abc import Collection, Iterable
from itertools import chain, count
from string import ascii_lowercase

from graphmech.programs.language import Head

RESERVED = (
    *("edges", "at", "kept", "u", "v", "x", "y", "n", "node", "set", "range", "enumerate"),
    *("current", "previous", "written", "noted", "begun", "frontier", "either"),
)
"""What printed rules use for themselves."""


def identifier(text: str, taken: Collection[str] = ()) -> str:
    """A name that Python accepts: `left_node` for `left node`, or else `left_node_b`."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    stem = stem if stem[:1].isalpha() and not keyword.iskeyword(stem) else f"the_{stem or 'symbol'}"
    joint = "" if stem[-1].isdigit() else "_"
    endings = chain(ascii_lowercase[1:], (f"z{number}" for number in count()))
    names = chain([stem], (stem + joint + ending for ending in endings))
    return next(name for name in names if name not in taken)


def listed(items: Iterable[str], word: str = "and") -> str:
    """`a, b and c`, with each item once."""
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} {word} {last}" if others else last


def shown(word: str) -> str:
    """A keyword, in quotes if it would pass for punctuation."""
    return word if any(map(str.isalnum, word)) else f'"{word}"'


def heads_of(heads: Collection[Head]) -> str:
    """`heads 3.1, 4.2`, or `heads 2.1 to 9.1` for one head of many layers in a row."""
    first, *others = sorted(heads)
    if len(others) > 2 and others == [
        (first.layer + n + 1, first.head) for n in range(len(others))
    ]:
        return f"heads {first} to {others[-1]}"
    return f"head{'s' * bool(others)} {', '.join(map(str, [first, *others]))}"
