"""Read a typed example: in the run's format, as a JSON object, or in the path-star benchmark's form."""

import json
import re
from collections.abc import Sequence
from typing import Any

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.tasks.example import Example, Query
from graphmech.tasks.task import Task
from graphmech.tasks.templates import NODE
from graphmech.tasks.vocab import END, Tokens

Parts = tuple[Sequence[Edge], Query, Tokens]
"""The edges, the query, and as much of the answer as is given."""
_PATH_STAR = re.compile(r"(\w+,\w+(?:\|\w+,\w+)*)/(\w+),(\w+)(?:=([\w,]*))?")


def parse_prompt(task: Task, text: str) -> Example:
    """With any start of the answer that it gives."""
    if not isinstance(text, str):
        raise GraphmechError(f"a prompt is text, and this is {type(text).__name__}; give a string")
    edges, query, answer = read_parts(task, text)
    if task.end[0] in answer and not text.lstrip().startswith("{"):
        end = task.vocab.words[task.end[0]]
        raise GraphmechError(f"the prompt already holds {end}; stop before the token to predict")
    return task.example(Graph(tuple(edges), task.graphs.directed), query, without_end(task, answer))


def without_end(task: Task, answer: Tokens) -> Tokens:
    return answer[: answer.index(task.end[0])] if task.end[0] in answer else answer


def as_record(task: Task, text: str) -> dict[str, Any] | None:
    """The fields of a line, unless it is in the run's format."""
    if text.lstrip().startswith("{"):
        try:
            return dict(json.loads(text))
        except ValueError as error:
            raise GraphmechError(f"this is no valid JSON object ({error}); mend it") from None
    if (
        "/" in text
        and "/" not in task.vocab.words
        and (star := _PATH_STAR.fullmatch("".join(text.split())))
    ):
        edges = [edge.split(",") for edge in star[1].split("|")]
        return {
            "edges": edges,
            "start": star[2],
            "goal": star[3],
            "path": star[4] and star[4].split(","),
        }
    return None


def read_parts(task: Task, text: str) -> Parts:
    if (record := as_record(task, text)) and "prompt" not in record:
        return _from_record(task, record)
    if record is not None:
        text = f"{record.get('prompt', '')} {record.get('answer') or ''}"
    edges, query, answer = task.layout.read(task.vocab.encode(text, task.joined_names))
    body = without_end(task, answer)
    stray = [one for one in body if task.vocab.is_keyword(one) and one not in task.answer_keywords]
    if stray or answer[len(body) :] != task.end[: len(answer) - len(body)]:
        raise GraphmechError(
            f"{task.vocab.decode(answer)[:60]!r} follows the query, and is no answer; "
            "give one prompt at a time, and one on each line of a file"
        )
    return edges, query, answer


def record_labels(record: dict[str, Any]) -> tuple[list[list[str]], list[str], list[str]]:
    """Its edges, its start and goal, and its path."""
    try:
        edges = [[_label(u), _label(v)] for u, v in map(_listed, record.get("edges", []))]
        path = _listed(record.get("path") or [])
        return edges, [_label(record["start"]), _label(record["goal"])], list(map(_label, path))
    except (KeyError, TypeError, ValueError):
        raise GraphmechError(
            'a JSON example needs a "prompt", or else "edges" as a list of pairs, "start", "goal" '
            'and perhaps "path" as a list; mend it'
        ) from None


def _label(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # as arrays of floats write their ids
        return str(int(value))
    if type(value) not in (int, str):
        raise GraphmechError(f"{json.dumps(value):.40} is no node; use a whole number or a text")
    return str(value)


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError(value)
    return value


def _from_record(task: Task, record: dict[str, Any]) -> Parts:
    form, lists_edges = task.query_forms[0], task.format.lists_edges
    if form.split().count(NODE) != 2:
        raise GraphmechError("this names a start and a goal, which the run's task does not ask for")
    edges, ends, path = record_labels(record if not lists_edges else {"edges": None} | record)

    def node(label: str) -> int:
        return task.node_of[task.joined_names.get(label) or (task.vocab.label(label),)]

    pairs = [(node(u), node(v)) for u, v in edges if lists_edges]
    walked = (*task.plain.write_nodes(map(node, path)), END)
    answer = task.write_answer(walked) if path and task.answers_are_paths else ()
    return pairs, Query(form, tuple(map(node, ends))), answer
