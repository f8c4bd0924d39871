"""Reads the values in a *record*, which is an example that is given as a JSON object.

People and data frames write the same node or list in many ways, and these functions accept them all.
"""

import ast
import json
from contextlib import suppress
from typing import Any

from graphmech.errors import GraphmechError

_MAX_SHOWN_CHARACTERS = 40


def as_label(value: Any) -> str:
    """Returns the label of the node that a value names: `7.0` is `7`, and `[0, 1]` is `(0,1)`."""
    if isinstance(value, float) and value.is_integer():  # as arrays of floats write their ids
        return str(int(value))
    may_be_grid_cell = isinstance(value, list | tuple) and len(value) > 1
    if may_be_grid_cell and all(type(coordinate) is int for coordinate in value):
        return f"({','.join(map(str, value))})"
    if type(value) not in (int, str) or not str(value).strip():
        raise GraphmechError(f"{_excerpt(value)} is no node; use a whole number or a text")
    return str(value)


def as_list(value: Any) -> list[Any] | None:
    """Returns the value as a list, or None if it is none. A text such as `"[(1, 2)]"` counts as one."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "(")):
        with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            value = ast.literal_eval(value.strip())  # which builds values, and runs no code
    return list(value) if isinstance(value, list | tuple) else None


def as_edges(value: Any) -> list[tuple[str, str]]:
    """Returns a list of pairs of nodes as pairs of labels. Raises if the value is no such list."""
    items = as_list(value)
    if items is None:
        raise _bad_edges_error(f"is {_excerpt(value)}")
    edges = []
    for item in items:
        pair = as_list(item)
        if pair is None or len(pair) != 2:
            raise _bad_edges_error(f"holds {_excerpt(item)}")
        edges.append((as_label(pair[0]), as_label(pair[1])))
    return edges


def _bad_edges_error(fault: str) -> GraphmechError:
    return GraphmechError(f'"edges" {fault}; write a list of pairs, such as [[4, 7], [7, 2]]')


def _excerpt(value: Any) -> str:
    return json.dumps(value, default=repr, skipkeys=True)[:_MAX_SHOWN_CHARACTERS]
