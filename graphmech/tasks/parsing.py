"""Read a typed example: in the run's format, as a JSON object, or in the path-star benchmark's form."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.tasks.example import Example, Query
from graphmech.tasks.reading import read_prompt, root_above
from graphmech.tasks.records import as_edges, as_label, as_list
from graphmech.tasks.task import Task
from graphmech.tasks.templates import NODE
from graphmech.tasks.vocab import END, Tokens, spelling

Parts = tuple[Sequence[Edge], Query, Tokens]
"""The edges, the query, and as much of the answer as is given."""
_PATH_STAR = re.compile(r"(\w+,\w+(?:\|\w+,\w+)*)/(\w+),(\w+)(?:=([\w,]*))?")


def parse_prompt(task: Task, text: str) -> Example:
    """With any start of the answer that it gives."""
    if not isinstance(text, str):
        raise GraphmechError(f"a prompt is text, and this is {type(text).__name__}; give a string")
    edges, query, answer = Given.of(task, text).parts(task)
    if without_end(task, answer) != answer and not text.lstrip().startswith("{"):
        end = task.vocab.words[task.layout.end[0]]
        raise GraphmechError(f"the prompt already holds {end}; stop before the token to predict")
    return task.example(Graph(tuple(edges), task.graphs.directed), query, without_end(task, answer))


def without_end(task: Task, answer: Tokens) -> Tokens:
    end = task.layout.end
    return answer[: answer.index(end[0])] if end and end[0] in answer else answer


class Given(NamedTuple):
    """One example as it was typed: as text in the run's format, or by the labels of its nodes."""

    prompt: str | None = None
    answer: str = ""
    edges: Sequence[Sequence[str]] = ()
    ends: Sequence[str] = ()
    """The start and the goal, or the goal alone."""
    path: Sequence[str] = ()
    unread: Sequence[str] = ()
    """Further keys of its JSON object."""

    @classmethod
    def of(cls, task: Task, text: str) -> "Given":
        if text.lstrip().startswith("{"):
            try:
                record = json.loads(text)
            except json.JSONDecodeError as error:
                raise GraphmechError(f"this is no valid JSON object ({error}); mend it") from None
            return cls._of_record(task, record)
        may_be_a_star = "/" in text and "/" not in task.vocab.words
        if may_be_a_star and (star := _PATH_STAR.fullmatch("".join(text.split()))):
            edges = [edge.split(",") for edge in star[1].split("|")]
            return cls(None, "", edges, star.group(2, 3), star[4].split(",") if star[4] else ())
        return cls(text)

    @classmethod
    def _of_record(cls, task: Task, record: dict[str, Any]) -> "Given":
        if "prompt" in record:
            given = cls(str(record["prompt"]))
            read = ["prompt", "edges"]  # `graphmech sample` prints the edges beside the prompt
        else:
            given = cls._of_graph(task, record)
            read = ["edges", "start", "goal"]
        key = _key_of_answer(task, record)
        answered = given._with_answer(task, record.get(key))
        if answered is not None:
            given = answered
            read.append(key)
        read += [key for key in ("answer", "path") if record.get(key) in (None, "")]
        return given._replace(unread=sorted(record.keys() - read))

    @classmethod
    def _of_graph(cls, task: Task, record: dict[str, Any]) -> "Given":
        ends = (
            ["goal"] if task.layout.starts_at_root and "start" not in record else ["start", "goal"]
        )
        needed = ["edges", *ends] if task.format.lists_edges else ends
        missing = [json.dumps(key) for key in needed if key not in record]
        if missing:
            raise GraphmechError(
                'a JSON example needs a "prompt", or else "edges", "start", "goal" and perhaps "path"; '
                f"this one lacks {', '.join(missing)}, and has {', '.join(record)}"
            )
        edges = as_edges(record["edges"]) if task.format.lists_edges else []
        return cls(edges=edges, ends=[as_label(record[key]) for key in ends])

    def _with_answer(self, task: Task, answer: Any) -> "Given | None":
        """Return the example with that answer, or None if it is prose and so no answer to grade."""
        if answer is None or answer == "":
            return self
        listed = as_list(answer)
        is_cell = isinstance(answer, str) and spelling(answer) in self.labels(task)
        if listed is None or is_cell:
            text = as_label(answer)
            return None if self._is_prose(task, text) else self._replace(answer=text)
        words = [as_label(word) for word in listed]
        if not set(words).isdisjoint(task.symbols):
            return self._replace(answer=" ".join(words))
        end = task.vocab.decode(task.layout.end[:1])
        return self._replace(path=[word for word in words if word != end])

    def _is_prose(self, task: Task, text: str) -> bool:
        """Whether the text has a word that is neither a keyword, a node nor a number."""
        try:
            words = task.vocab.labels_in(text)
        except GraphmechError:  # it has a quotation mark that is not closed
            return True
        known = task.layout.joined_names
        others = {w for w in words if not (w.isdecimal() or w in known or task.vocab.is_label(w))}
        return bool(others and others - self.labels(task))

    def labels(self, task: Task) -> set[str]:
        """Return the labels of all the nodes that it names."""
        named = {*self.ends, *self.path, *(label for edge in self.edges for label in edge)}
        written = task.vocab.labels_in(f"{self.prompt or ''} {self.answer}")
        return written | set(map(spelling, named))

    def parts(self, task: Task) -> Parts:
        def node(label: str) -> int:
            joined = task.layout.joined_names
            name = joined.get(label) or joined.get(spelling(label)) or (task.vocab.label(label),)
            return task.layout.node_of[name]

        text, form = self.prompt, task.query_forms[0]
        if text is not None:
            edges, query, answer = _read_text(task, f"{text} {self.answer}")
        elif form.split().count(NODE) == 2:
            edges = [(node(u), node(v)) for u, v in self.edges if task.format.lists_edges]
            query = Query(form, _start_and_goal(task, edges, [node(end) for end in self.ends]))
            answer = task.vocab.encode(self.answer, task.layout.joined_names)
        else:
            raise GraphmechError("this names a start and a goal, which the task does not ask for")
        if self.path:
            answer = task.write_answer((*task.plain.write_nodes(map(node, self.path)), END))
        return edges, query, answer


def _key_of_answer(task: Task, record: dict[str, Any]) -> str:
    """Beside a `path`, the `answer` is often a sentence. It counts if it holds the task's keywords."""
    if record.get("answer") is None:
        return "path"
    if record.get("path") is None or not task.answers_are_paths:
        return "answer"
    words = re.findall(r"\w+", str(record["answer"]))
    return "path" if set(words).isdisjoint(task.symbols) else "answer"


def _start_and_goal(task: Task, edges: Sequence[Edge], ends: Sequence[int]) -> tuple[int, ...]:
    if not task.layout.starts_at_root:
        return tuple(ends)
    goal = ends[-1]
    root = root_above(task.layout, edges, goal)
    if len(ends) == 2 and ends[0] != root:
        raise GraphmechError(
            f"the start is {task.node_text(ends[0])}, but the format names no start, and so means the "
            f"root {task.node_text(root)}; put {{start}} in format.prompt"
        )
    return root, goal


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
