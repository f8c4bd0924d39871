"""Read a typed example: in the run's format, as a JSON object, or in the path-star benchmark's form."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.tasks.example import Example, Query
from graphmech.tasks.reading import read_prompt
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
    edges, query, answer = Given.of(task, text).parts(task)
    if task.layout.end[0] in answer and not text.lstrip().startswith("{"):
        end = task.vocab.words[task.layout.end[0]]
        raise GraphmechError(f"the prompt already holds {end}; stop before the token to predict")
    return task.example(Graph(tuple(edges), task.graphs.directed), query, without_end(task, answer))


def without_end(task: Task, answer: Tokens) -> Tokens:
    return answer[: answer.index(task.layout.end[0])] if task.layout.end[0] in answer else answer


class Given(NamedTuple):
    """One example as it was typed: as text in the run's format, or by the labels of its nodes."""

    prompt: str | None = None
    answer: str = ""
    edges: Sequence[Sequence[str]] = ()
    ends: Sequence[str] = ()
    path: Sequence[str] = ()
    unread: Sequence[str] = ()
    """Further keys of its JSON object."""

    @classmethod
    def of(cls, task: Task, text: str) -> "Given":
        if text.lstrip().startswith("{"):
            try:
                return cls._of_record(task, json.loads(text))
            except json.JSONDecodeError as error:
                raise GraphmechError(f"this is no valid JSON object ({error}); mend it") from None
            except (KeyError, TypeError, ValueError):
                raise GraphmechError(
                    'a JSON example needs a "prompt", or else "edges" as a list of pairs, "start", '
                    f'"goal" and perhaps "path" as a list, and this has {", ".join(json.loads(text))}'
                ) from None
        may_be_a_star = "/" in text and "/" not in task.vocab.words
        if may_be_a_star and (star := _PATH_STAR.fullmatch("".join(text.split()))):
            edges = [edge.split(",") for edge in star[1].split("|")]
            return cls(None, "", edges, star.group(2, 3), star[4].split(",") if star[4] else ())
        return cls(text)

    @classmethod
    def _of_record(cls, task: Task, record: dict[str, Any]) -> "Given":
        key = "path" if record.get("answer") is None else "answer"
        answer, path = record.get(key), []
        if key == "path" or isinstance(answer, list):
            words = [_label(word) for word in _listed(answer or [])]
            end = task.vocab.words[task.layout.end[0]]
            path = [] if {*words} & {*task.symbols} else [word for word in words if word != end]
            answer = "" if path else " ".join(words)
        # `graphmech sample` prints the edges beside the prompt.
        read = {key, "answer", "edges", *(["prompt"] if "prompt" in record else ["start", "goal"])}
        given = cls(None, _label(answer), path=path, unread=sorted(record.keys() - read))
        if "prompt" in record:
            return given._replace(prompt=str(record["prompt"]))
        pairs = map(_listed, record["edges"] if task.format.lists_edges else [])
        edges = [(_label(u), _label(v)) for u, v in pairs]
        return given._replace(edges=edges, ends=(_label(record["start"]), _label(record["goal"])))

    def parts(self, task: Task) -> Parts:
        def node(label: str) -> int:
            name = task.layout.joined_names.get(label) or (task.vocab.label(label),)
            return task.layout.node_of[name]

        text, form = self.prompt, task.query_forms[0]
        if text is not None:
            edges, query, answer = _read_text(task, f"{text} {self.answer}")
        elif form.split().count(NODE) == 2:
            edges = [(node(u), node(v)) for u, v in self.edges if task.format.lists_edges]
            query = Query(form, tuple(map(node, self.ends)))
            answer = task.vocab.encode(self.answer, task.layout.joined_names)
        else:
            raise GraphmechError("this names a start and a goal, which the task does not ask for")
        if self.path:
            answer = task.write_answer((*task.plain.write_nodes(map(node, self.path)), END))
        return edges, query, answer


def _read_text(task: Task, text: str) -> Parts:
    tokens = task.vocab.encode(text, task.layout.joined_names)
    try:
        edges, query, answer = read_prompt(task.layout, tokens)
        body = without_end(task, answer)
        stray = {*filter(task.vocab.is_keyword, body)} - task.layout.answer_keywords
        if stray or answer[len(body) :] != task.layout.end[: len(answer) - len(body)]:
            raise GraphmechError(
                f"{task.vocab.decode(answer)[:60]!r} follows the query, and is no answer; "
                "give one prompt at a time, and one on each line of a file"
            )
    except GraphmechError as error:
        raise GraphmechError(_keyword_as_a_name(task, tokens) or str(error)) from None
    return edges, query, answer


def _keyword_as_a_name(task: Task, tokens: Tokens) -> str | None:
    """The likely cause where some of the query's words occur too often, and others do not."""
    layout, form = task.layout, task.query_forms[0]
    slots = layout.before[form] + layout.after[form]
    wanted = Counter(slot.keyword for slot in slots if slot.keyword is not None)
    words = {token: word for token in wanted if (word := task.vocab.words[token]).isalnum()}
    spare = [word for token, word in words.items() if tokens.count(token) > wanted[token]]
    if not spare or tokens.count(next(reversed(words))) > 1:
        return None
    return (
        f"{spare[0]} is a keyword of the format, and seems to name a node here too; write such a "
        f'node in double quotes, as "{spare[0]}", or set other keywords in format.prompt'
    )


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
