"""The values in an example's JSON object, as people and data frames write them."""

import ast
import json
from contextlib import suppress
from typing import Any

from graphmech.errors import GraphmechError


def as_label(value: Any) -> str:
    """Return the label of the node that a value names: `7.0` is `7`, and `[0, 1]` is `(0,1)`."""
    if isinstance(value, float) and value.is_integer():  # as arrays of floats write their ids
        return str(int(value))
    is_cell = isinstance(value, list | tuple) and len(value) > 1
    if is_cell and all(type(coordinate) is int for coordinate in value):
        return f"({','.join(map(str, value))})"
    if type(value) not in (int, str) or not str(value).strip():
        raise GraphmechError(f"{_shown(value)} is no node; use a whole number or a text")
    return str(value)


def as_list(value: Any) -> list[Any] | None:
    """Return a list, or the one that a text spells out, as `"[(1, 2)]"` does. Otherwise None."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "(")):
        with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            value = ast.literal_eval(value.strip())  # which builds values, and runs no code
    return list(value) if isinstance(value, list | tuple) else None


def as_edges(value: Any) -> list[tuple[str, str]]:
    edges = []
    listed = as_list(value)
    if listed is None:
        raise _no_pairs(f"is {_shown(value)}")
    for edge in listed:
        pair = as_list(edge)
        if pair is None or len(pair) != 2:
            raise _no_pairs(f"holds {_shown(edge)}")
        edges.append((as_label(pair[0]), as_label(pair[1])))
    return edges


def _no_pairs(fault: str) -> GraphmechError:
    return GraphmechError(f'"edges" {fault}; write a list of pairs, such as [[4, 7], [7, 2]]')


def _shown(value: Any) -> str:
    return json.dumps(value, default=repr, skipkeys=True)[:40]
