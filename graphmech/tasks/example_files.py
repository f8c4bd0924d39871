"""Reads a user's file of examples, which has one on each line or is a JSON array.

The file is first cut into *entries*, each the text of one example, and `parsing.py` then reads each of
those. `ExampleFile` holds the result as flat arrays, since a file may have a million examples.
"""

import json
import logging
import random
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy

from graphmech.console import with_progress_if_slow
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.reading.text import read_text
from graphmech.tasks.example import Example, Hashes, Query
from graphmech.tasks.parsing import RawExample, without_end
from graphmech.tasks.scratchpad import Scratchpad
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import Tokens

MAX_PROMPTS = 200_000
MAX_EXAMPLES = 1_000_000
MAX_BYTES = 300 * 2**20

_DOS_END_OF_FILE = "\x1a"
_ARRAY_OPENING = re.compile(r"\s*\[\s*(?=[{\"\]])")
"""The bracket of a JSON array that holds objects, strings or nothing."""
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")
_HASHTAG_INSIDE_A_LINE = re.compile(
    r"""
    ^(?!\#+\s)  # a line that does not open as a clear comment does, with `# `
    .*[^\#\w\n]  # then anything, up to a space or a punctuation mark
    \#\w  # and then a word such as `#python`
    """,
    re.MULTILINE | re.VERBOSE,
)
_COMMENT = re.compile("#")
_COMMENT_BUT_NO_HASHTAG = re.compile(r"#(?!\w)")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExampleFile:
    """Those examples of a file whose query has a right answer.

    A run folder stores these arrays under the names of the fields.
    """

    numbers: numpy.ndarray
    """The numbers of all examples, end to end. `_pack` says what they are."""
    starts: numpy.ndarray
    """Example `n` is `numbers[starts[n] : starts[n + 1]]`."""
    marks: Hashes
    """The hash of each example's graph."""
    tenths: numpy.ndarray
    """Each example's bucket, from 0 to 9, of which splits are made. One graph is in one bucket."""
    counts: numpy.ndarray
    """How many of the file's answers were wrong, were right but not the best, and could not be right."""

    @classmethod
    def read(cls, task: Task, path: Path) -> "ExampleFile":
        """Reads the file, and solves each example that does not come with a best answer."""
        numbers = array("i")
        starts = array("q", [0])
        hashes = array("Q")
        wrong = not_best = unanswerable = 0
        rng = random.Random(0)
        for example in _read_examples(task, path, MAX_EXAMPLES):
            grades = task.grade(example) if example.answer else {}
            is_best = grades.get(task.strictest)  # on paths: it is a shortest path
            is_right = grades.get(task.headline)  # on paths: it is a path at all
            if not is_best:
                solved = task.solved(example, rng)
                if not task.is_right(solved):
                    unanswerable += 1
                    continue
                if is_right:
                    not_best += 1
                elif example.answer:
                    wrong += 1
                example = solved
            task.layout.check_fits(example.tokens[:-1])
            numbers.extend(_pack(task, example))
            starts.append(len(numbers))
            hashes.append(example.split_hash)

        fits_16_bits = max(len(task.vocab), task.graphs.size) < 2**16
        return cls(
            numbers=numpy.asarray(numbers).astype(numpy.uint16 if fits_16_bits else numpy.int32),
            starts=numpy.asarray(starts),
            marks=numpy.asarray(hashes),
            tenths=_buckets(numpy.asarray(hashes)),
            counts=numpy.asarray([wrong, not_best, unanswerable]),
        )

    def example(self, task: Task, row: int) -> Example:
        return _unpack(task, self.numbers[self.starts[row] : self.starts[row + 1]].tolist())


def _pack(task: Task, example: Example) -> list[int]:
    """Returns an example as numbers: a header of three, and then its query, its edges and its answer."""
    form, query_nodes = example.query
    header = [task.query_forms.index(form), len(example.graph.edges), len(query_nodes)]
    edge_nodes = [node for edge in example.graph.edges for node in edge]
    return [*header, *query_nodes, *edge_nodes, *example.answer]


def _unpack(task: Task, numbers: list[int]) -> Example:
    form_index, edge_count, query_size, *body = numbers
    answer_start = query_size + 2 * edge_count
    query = Query(task.query_forms[form_index], tuple(body[:query_size]))
    edge_nodes = body[query_size:answer_start]
    edges = tuple(zip(edge_nodes[::2], edge_nodes[1::2], strict=True))
    return task.example(Graph(edges, task.graphs.directed), query, tuple(body[answer_start:]))


def _buckets(hashes: Hashes) -> numpy.ndarray:
    """Returns a bucket from 0 to 9 for each hash."""
    # The last digit of its hash picks a sampled graph's split. So all the graphs in a file that
    # `graphmech sample` wrote may share that digit, and the one before it is used instead.
    buckets = hashes // 10 % 10
    if len(numpy.unique(buckets)) < 10:
        # Chance left a bucket of this small file empty, so its graphs are dealt out in turn.
        _, ranks = numpy.unique(hashes, return_inverse=True)
        buckets = ranks % 10
    return buckets.astype(numpy.uint8)


def read_prompts(task: Task, path: Path) -> list[Example]:
    """Returns the file's examples, without any answers that it gives."""
    return [replace(example, answer=()) for example in _read_examples(task, path, MAX_PROMPTS)]


def first_examples(task: Task, path: Path, count: int) -> list[Example]:
    """Returns about `count` examples from the top of the file, and logs no warnings."""
    rng = random.Random("scratchpads")
    texts = _first_entries(task, path, count).texts.values()
    return [_make_example(task, RawExample.parse(task, text), rng) for text in texts]


def labels_in(task: Task, path: Path, count: int | None = None) -> set[str]:
    """Returns the labels of the nodes in a file, or in about its first `count` examples.

    The task serves only to tell keywords from labels, so it need not know these nodes.
    """
    entries = _first_entries(task, path, count) if count else _all_entries(task, path, MAX_EXAMPLES)
    labels: set[str] = set()
    for number, text in entries.texts.items():
        with _errors_located_at(path, f"{entries.unit} {number}"):
            labels |= RawExample.parse(task, text).labels(task)
    return labels


# From entries to examples.


def _read_examples(task: Task, path: Path, max_count: int) -> Iterator[Example]:
    """Yields the file's examples, and then warns of whatever else it held."""
    entries = _all_entries(task, path, max_count)
    unread_keys: set[str] = set()
    rng = random.Random("scratchpads")
    for number, text in with_progress_if_slow(list(entries.texts.items()), f"reading {path.name}"):
        with _errors_located_at(path, f"{entries.unit} {number}"):
            raw = RawExample.parse(task, text)
            example = _make_example(task, raw, rng)
        unread_keys.update(raw.unread_keys)
        yield example

    if entries.comments:
        message = "Lines of %s that were passed over as comments: %s"
        logger.warning(message, path.name, entries.comments)
    if unread_keys:
        message = "Keys of %s that are not read: %s"
        logger.warning(message, path.name, ", ".join(sorted(unread_keys)))


def _make_example(task: Task, raw: RawExample, rng: random.Random) -> Example:
    """Returns the example. If it has an answer, that gains any end token or scratchpad that it lacks."""
    edges, query, answer = raw.resolve(task)
    if answer:
        answer = _without_trailing_separators(task, without_end(task, answer)) + task.layout.end
    example = task.example(Graph(tuple(edges), task.graphs.directed), query, answer)
    if isinstance(task, Scratchpad):
        return task.with_scratchpad(example, rng)
    return example


def _without_trailing_separators(task: Task, answer: Tokens) -> Tokens:
    """Returns `4,7,2` for `4,7,2,`, which comes from a script that writes a comma after every step."""
    separator = task.layout.write(task.layout.between_steps, ())
    while separator and answer[-len(separator) :] == separator:
        answer = answer[: -len(separator)]
    return answer


@contextmanager
def _errors_located_at(path: Path, place: str) -> Iterator[None]:
    """Puts the file's name and a place in it, such as `line 3`, in front of any error's message."""
    try:
        yield
    except GraphmechError as error:
        raise GraphmechError(f"{path.name}, {place}: {error}") from None
    except json.JSONDecodeError as error:
        raise GraphmechError(f"{path.name}, {place}: no valid JSON ({error}); mend it") from None


# From a file to entries.


class _Entries(NamedTuple):
    unit: str
    """What an entry is called in messages: a "line", or an "item" of a JSON array."""
    texts: dict[int, str]
    """The text of each entry, by the number of its line or item."""
    comments: int = 0
    """How many lines were skipped as comments."""


def _all_entries(task: Task, path: Path, max_count: int) -> _Entries:
    """Returns all the file's entries. Raises if it has none, or more than `max_count`."""
    entries = _first_entries(task, path, max_count)
    if not 1 <= len(entries.texts) <= max_count:
        count = f"more than {max_count:,}" if entries.texts else "no"
        raise GraphmechError(f"{path.name} holds {count} prompts; give 1 to {max_count:,}")
    return entries


def _first_entries(task: Task, path: Path, max_count: int) -> _Entries:
    """Returns the file's entries up to one more than `max_count`, which shows that it has too many."""
    text = read_text(path, MAX_BYTES).rstrip(_DOS_END_OF_FILE)
    if opening := _ARRAY_OPENING.match(text):
        return _array_items(path, text, opening.end(), max_count)
    comment = _COMMENT_BUT_NO_HASHTAG if _nodes_may_be_hashtags(task, text) else _COMMENT
    return _lines(text, comment, max_count)


def _nodes_may_be_hashtags(task: Task, text: str) -> bool:
    """Returns whether a line that starts like `#python` may be an example, and not a comment."""
    if any(word[0] == "#" for word in task.vocab.words):
        return True
    # A hashtag in the middle of an example names a node, so one that opens a line may do so too.
    return "#" in text and _HASHTAG_INSIDE_A_LINE.search(text) is not None


def _array_items(path: Path, text: str, position: int, max_count: int) -> _Entries:
    """Returns the items of a JSON array from `position` on. An object is kept as its JSON text."""
    items: dict[int, str] = {}
    while not text.startswith("]", position) and len(items) <= max_count:
        number = len(items) + 1
        with _errors_located_at(path, f"item {number}"):
            item, end = json.JSONDecoder().raw_decode(text, position)
        items[number] = item if isinstance(item, str) else text[position:end]
        gap = _BETWEEN_ITEMS.match(text, end)
        assert gap is not None  # the pattern matches an empty text too
        position = gap.end()
    reached_the_end = len(items) <= max_count
    if reached_the_end and text[position + 1 :].strip():
        raise GraphmechError(f"{path.name} goes on after its JSON array; keep one array")
    return _Entries("item", items)


def _lines(text: str, comment: re.Pattern[str], max_count: int) -> _Entries:
    """Returns the lines that are neither blank nor a comment."""
    lines: dict[int, str] = {}
    comments = 0
    for number, match in enumerate(_LINE.finditer(text), start=1):
        line = match[0].strip()
        if comment.match(line):
            comments += 1
        elif line:
            lines[number] = line
        if len(lines) > max_count:
            break
    return _Entries("line", lines, comments)
