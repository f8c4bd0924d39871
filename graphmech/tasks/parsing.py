"""Reads one example that a user wrote. It may come in three forms:

    text in the run's format         1 2 | 2 4 S 1 E 4 PATH 1 2 4
    a JSON object, or *record*       {"edges": [[1, 2], [2, 4]], "start": 1, "goal": 4, "path": [1, 2, 4]}
    the path-star benchmark's form   1,2|2,4/1,4=1,2,4

Reading has two stages. `RawExample.parse` only takes the text apart, so it works before the graph's nodes
are known. `RawExample.resolve` then looks the labels up, and gives nodes and tokens.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.tasks.example import Example, Query
from graphmech.tasks.reading import ParsedPrompt, implied_start, read_prompt
from graphmech.tasks.records import as_edges, as_label, as_list
from graphmech.tasks.spelling import canonical_label
from graphmech.tasks.task import Task
from graphmech.tasks.templates import node_count
from graphmech.tasks.vocab import END, Tokens

_PATH_STAR = re.compile(
    r"(?P<edges>\w+,\w+(?:\|\w+,\w+)*)/(?P<start>\w+),(?P<goal>\w+)(?:=(?P<path>[\w,]*))?"
)
_MAX_SHOWN_CHARACTERS = 60


def parse_prompt(task: Task, text: str) -> Example:
    """Returns the example that a prompt describes, with any start of an answer that it gives."""
    if not isinstance(text, str):
        raise GraphmechError(f"a prompt is text, and this is {type(text).__name__}; give a string")
    edges, query, answer = RawExample.parse(task, text).resolve(task)
    answer_so_far = without_end(task, answer)
    if answer_so_far != answer and not _is_record(text):
        end = task.vocab.words[task.layout.end[0]]
        raise GraphmechError(f"the prompt already holds {end}; stop before the token to predict")
    return task.example(Graph(tuple(edges), task.graphs.directed), query, answer_so_far)


def without_end(task: Task, answer: Tokens) -> Tokens:
    """Returns the answer up to its end token, or all of it if it has none."""
    end = task.layout.end
    if end and end[0] in answer:
        return answer[: answer.index(end[0])]
    return answer


class RawExample(NamedTuple):
    """An example whose nodes are still labels.

    Its question is either a `prompt`, or `edges` and `ends`. Its answer, if it has one apart from the
    prompt, is either an `answer` or a `path`.
    """

    prompt: str | None = None
    """Text in the run's format."""
    edges: Sequence[Sequence[str]] = ()
    ends: Sequence[str] = ()
    """The start and the goal, or the goal alone."""
    answer: str = ""
    """Text in the run's format."""
    path: Sequence[str] = ()
    unread_keys: Sequence[str] = ()
    """The keys of its record that were ignored."""

    @staticmethod
    def parse(task: Task, text: str) -> "RawExample":
        """Returns the example that a text holds, in any of the three forms."""
        if _is_record(text):
            try:
                record = json.loads(text)
            except json.JSONDecodeError as error:
                raise GraphmechError(f"this is no valid JSON object ({error}); mend it") from None
            return _parse_record(task, record)
        return _parse_path_star(task, text) or RawExample(prompt=text)

    def labels(self, task: Task) -> set[str]:
        """Returns the labels of all the nodes that the example names."""
        in_edges = [label for edge in self.edges for label in edge]
        in_fields = {canonical_label(label) for label in (*self.ends, *self.path, *in_edges)}
        in_text = task.vocab.labels_in(f"{self.prompt or ''} {self.answer}")
        return in_text | in_fields

    def resolve(self, task: Task) -> ParsedPrompt:
        """Returns the example in the task's nodes and tokens. Raises if it names an unknown node."""
        if self.prompt is not None:
            parsed = _read_text(task, f"{self.prompt} {self.answer}")
        else:
            parsed = self._resolve_edges_and_ends(task)
        if not self.path:
            return parsed
        path = [_node_named(task, label) for label in self.path]
        plain_answer = (*task.plain.write_nodes(path), END)
        return parsed._replace(answer=task.write_answer(plain_answer))

    def _resolve_edges_and_ends(self, task: Task) -> ParsedPrompt:
        form = task.query_forms[0]
        if node_count(form) != 2:
            raise GraphmechError("this names a start and a goal, which the task does not ask for")
        edges = []
        if task.format.lists_edges:
            edges = [(_node_named(task, u), _node_named(task, v)) for u, v in self.edges]
        ends = [_node_named(task, label) for label in self.ends]
        query = Query(form, _start_and_goal(task, edges, ends))
        answer = task.vocab.encode(self.answer, task.layout.joined_names)
        return ParsedPrompt(edges, query, answer)


# The first stage: from text to labels.


def _is_record(text: str) -> bool:
    return text.lstrip().startswith("{")


def _parse_path_star(task: Task, text: str) -> RawExample | None:
    """Returns the example if the text is in the path-star benchmark's form, or else None."""
    if "/" not in text or "/" in task.vocab.words:  # in the vocabulary, it is the run's own format
        return None
    match = _PATH_STAR.fullmatch("".join(text.split()))
    if match is None:
        return None
    return RawExample(
        edges=[edge.split(",") for edge in match["edges"].split("|")],
        ends=(match["start"], match["goal"]),
        path=match["path"].split(",") if match["path"] else (),
    )


def _parse_record(task: Task, record: dict[str, Any]) -> RawExample:
    if "prompt" in record:
        raw = RawExample(prompt=str(record["prompt"]))
        read_keys = ["prompt", "edges"]  # `graphmech sample` prints the edges beside the prompt
    else:
        raw = _parse_edges_and_ends(task, record)
        read_keys = ["edges", "start", "goal"]

    answer_key = _key_of_answer(task, record)
    answer = record.get(answer_key)
    if answer not in (None, ""):
        with_answer = _with_answer(task, raw, answer)
        if with_answer is not None:  # else the answer is prose, and its key counts as unread
            raw = with_answer
            read_keys.append(answer_key)

    # Nothing is lost by ignoring an empty answer, so it earns no warning.
    read_keys += [key for key in ("answer", "path") if record.get(key) in (None, "")]
    return raw._replace(unread_keys=sorted(record.keys() - read_keys))


def _parse_edges_and_ends(task: Task, record: dict[str, Any]) -> RawExample:
    start_is_implied = task.layout.starts_at_root and "start" not in record
    end_keys = ["goal"] if start_is_implied else ["start", "goal"]
    needed_keys = ["edges", *end_keys] if task.format.lists_edges else end_keys
    missing = [json.dumps(key) for key in needed_keys if key not in record]
    if missing:
        raise GraphmechError(
            'a JSON example needs a "prompt", or else "edges", "start", "goal" and perhaps "path"; '
            f"this one lacks {', '.join(missing)}, and has {', '.join(record)}"
        )
    edges = as_edges(record["edges"]) if task.format.lists_edges else []
    return RawExample(edges=edges, ends=[as_label(record[key]) for key in end_keys])


def _key_of_answer(task: Task, record: dict[str, Any]) -> str:
    """Returns which of the keys "answer" and "path" holds the record's answer."""
    if record.get("answer") is None:
        return "path"
    if record.get("path") is None or not task.answers_are_paths:
        return "answer"
    # Beside a path, the "answer" is often a sentence. It counts only if it holds the task's symbols.
    words = re.findall(r"\w+", str(record["answer"]))
    return "path" if set(words).isdisjoint(task.symbols) else "answer"


def _with_answer(task: Task, raw: RawExample, value: Any) -> RawExample | None:
    """Returns the example with a record's answer added, or None if that is prose and cannot be graded.

    The value                  What it becomes
    "4 7 2"                    the answer's text
    ["YES"]                    the answer's text, since it holds one of the task's symbols
    [4, 7, 2] or "[4, 7, 2]"   a path, which is later written in the task's format
    "Go by way of 7."          None
    """
    items = as_list(value)
    # A grid's cell, such as "(0, 1)", looks like a list but is the label of one node.
    is_one_node = isinstance(value, str) and canonical_label(value) in raw.labels(task)
    if items is None or is_one_node:
        text = as_label(value)  # a text stays as it is, and a lone number becomes one
        return None if _is_prose(task, raw, text) else raw._replace(answer=text)

    words = [as_label(item) for item in items]
    if not set(words).isdisjoint(task.symbols):
        # A list such as ["YES"] holds the answer's tokens, and is no path.
        return raw._replace(answer=" ".join(words))
    end = task.vocab.decode(task.layout.end[:1])
    return raw._replace(path=[word for word in words if word != end])


def _is_prose(task: Task, raw: RawExample, text: str) -> bool:
    """Returns whether the text has a word that is neither a keyword, a node nor a number."""
    try:
        words = task.vocab.labels_in(text)
    except GraphmechError:  # it has a quotation mark that is not closed
        return True
    unknown_words = {
        word
        for word in words
        if not (word.isdecimal() or word in task.layout.joined_names or task.vocab.is_label(word))
    }
    if not unknown_words:
        return False
    # The task may not know the graph's nodes yet, so those that the example names count too.
    return not unknown_words <= raw.labels(task)


# The second stage: from labels to nodes and tokens.


def _node_named(task: Task, label: str) -> int:
    joined_names = task.layout.joined_names
    name = joined_names.get(label) or joined_names.get(canonical_label(label))
    if name is None:
        name = (task.vocab.label(label),)
    if name not in task.layout.node_of:
        whole_name = next(iter(joined_names))
        raise GraphmechError(
            f"{label!r} is only a part of a node's name; write all its parts, as in {whole_name}"
        )
    return task.layout.node_of[name]


def _start_and_goal(task: Task, edges: Sequence[Edge], ends: Sequence[int]) -> tuple[int, ...]:
    """Returns the query's nodes. Where the format names no start, that is the root above the goal."""
    if not task.layout.starts_at_root:
        return tuple(ends)
    goal = ends[-1]
    root = implied_start(task.layout, edges, goal)
    if len(ends) == 2 and ends[0] != root:
        raise GraphmechError(
            f"the start is {task.node_text(ends[0])}, but the format names no start, and so means the "
            f"root {task.node_text(root)}; put {{start}} in format.prompt"
        )
    return root, goal


def _read_text(task: Task, text: str) -> ParsedPrompt:
    """Returns what a text in the run's format holds."""
    tokens = task.vocab.encode(text, task.layout.joined_names)
    try:
        parsed = read_prompt(task.layout, tokens)
        _check_is_an_answer(task, parsed.answer)
    except GraphmechError as error:
        raise GraphmechError(
            _hint_for_node_named_like_keyword(task, tokens) or str(error)
        ) from None
    return parsed


def _check_is_an_answer(task: Task, tokens: Tokens) -> None:
    """Raises if what follows the query holds a prompt's keywords, or goes on after its end."""
    body = without_end(task, tokens)
    ending = tokens[len(body) :]
    keywords = {token for token in body if task.vocab.is_keyword(token)}
    if not keywords <= task.layout.answer_keywords or ending != task.layout.end[: len(ending)]:
        excerpt = task.vocab.decode(tokens)[:_MAX_SHOWN_CHARACTERS]
        raise GraphmechError(
            f"{excerpt!r} follows the query, and is no answer; "
            "give one prompt at a time, and one on each line of a file"
        )


def _hint_for_node_named_like_keyword(task: Task, tokens: Tokens) -> str | None:
    """Returns an error message if an unreadable prompt seems to use a keyword as a node, or else None.

    In `S 2 | 2 4 S S E 4 PATH`, the keyword `S` occurs too often, so it probably names a node too.
    """
    form = task.query_forms[0]
    slots = task.layout.before[form] + task.layout.after[form]
    expected_counts = Counter(slot.keyword for slot in slots if slot.keyword is not None)
    keywords = [token for token in expected_counts if task.vocab.words[token].isalnum()]
    too_frequent = [token for token in keywords if tokens.count(token) > expected_counts[token]]
    if not too_frequent:
        return None
    if tokens.count(keywords[-1]) > 1:  # with `PATH` twice, it is more likely two prompts in one
        return None
    word = task.vocab.words[too_frequent[0]]
    return (
        f"{word} is a keyword of the format, and seems to name a node here too; write such a "
        f'node in double quotes, as "{word}", or set other keywords in format.prompt'
    )
