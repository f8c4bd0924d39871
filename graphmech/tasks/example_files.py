"""Files of examples: one on each line, or a JSON array. They are held as one array of numbers."""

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

from graphmech.console import if_slow
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.reading.text import read_text
from graphmech.tasks.example import Example, Marks, Query
from graphmech.tasks.parsing import Given, without_end
from graphmech.tasks.scratchpad import Scratchpad
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import Tokens

MAX_PROMPTS, MAX_EXAMPLES = 200_000, 1_000_000
MAX_BYTES = 300 * 2**20
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")
_NAME_WITH_A_HASH = re.compile(r"^(?!#+\s).*[^#\w\n]#\w", re.MULTILINE)

logger = logging.getLogger(__name__)


class _Entries(NamedTuple):
    unit: str
    """What the numbers count: lines, or the items of a JSON array."""
    texts: dict[int, str]
    comments: int = 0


def _entries(task: Task, path: Path, most: int) -> _Entries:
    found = _first_entries(task, path, most)
    if not 1 <= len(found.texts) <= most:
        count = f"more than {most:,}" if found.texts else "no"
        raise GraphmechError(f"{path.name} holds {count} prompts; give 1 to {most:,}")
    return found


def _first_entries(task: Task, path: Path, most: int) -> _Entries:
    """Blank lines and comments are passed over. Reading stops at one more than `most`."""
    text = read_text(path, MAX_BYTES).rstrip("\x1a")
    if opening := re.match(r"\s*\[\s*(?=[{\"\]])", text):
        return _items(path, text, opening.end(), most)
    has_names = any(word[0] == "#" for word in task.vocab.words)
    has_names |= "#" in text and bool(_NAME_WITH_A_HASH.search(text))
    return _lines(text, re.compile(r"#(?!\w)" if has_names else "#"), most)


def _items(path: Path, text: str, at: int, most: int) -> _Entries:
    items: dict[int, str] = {}
    while text[at : at + 1] != "]" and len(items) <= most:
        with _located(path, f"item {len(items) + 1}"):
            item, end = json.JSONDecoder().raw_decode(text, at)
        items[len(items) + 1] = item if isinstance(item, str) else text[at:end]
        at = _BETWEEN_ITEMS.match(text, end).end()  # type: ignore[union-attr]
    if len(items) <= most and text[at + 1 :].strip():
        raise GraphmechError(f"{path.name} goes on after its JSON array; keep one array")
    return _Entries("item", items)


def _lines(text: str, comment: re.Pattern[str], most: int) -> _Entries:
    lines, comments = dict[int, str](), 0
    for number, found in enumerate(_LINE.finditer(text), start=1):
        if comment.match(line := found[0].strip()):
            comments += 1
        elif line:
            lines[number] = line
        if len(lines) > most:
            break
    return _Entries("line", lines, comments)


@contextmanager
def _located(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except GraphmechError as error:
        raise GraphmechError(f"{path.name}, {place}: {error}") from None
    except json.JSONDecodeError as error:
        raise GraphmechError(f"{path.name}, {place}: no valid JSON ({error}); mend it") from None


def _without_last_separator(task: Task, answer: Tokens) -> Tokens:
    """A script that writes a separator after each step leaves one at the end, as in `4,7,2,`."""
    separator = task.layout.write(task.layout.between_steps, ())
    while separator and answer[-len(separator) :] == separator:
        answer = answer[: -len(separator)]
    return answer


def _example(task: Task, given: Given, rng: random.Random) -> Example:
    """An answer that is given has its end and its scratchpad, whether or not the file writes those."""
    edges, query, answer = given.parts(task)
    whole = answer and _without_last_separator(task, without_end(task, answer)) + task.layout.end
    example = task.example(Graph(tuple(edges), task.graphs.directed), query, whole)
    return task.with_scratchpad(example, rng) if isinstance(task, Scratchpad) else example


def _examples(task: Task, path: Path, most: int) -> Iterator[Example]:
    (unit, texts, comments), unread = _entries(task, path, most), set[str]()
    rng = random.Random("scratchpads")
    for number, text in if_slow(list(texts.items()), f"reading {path.name}"):
        with _located(path, f"{unit} {number}"):
            given = Given.of(task, text)
            yield _example(task, given, rng)
        unread.update(given.unread)
    if comments:
        logger.warning("Lines of %s that were passed over as comments: %s", path.name, comments)
    if unread:
        logger.warning("Keys of %s that are not read: %s", path.name, ", ".join(sorted(unread)))


def read_prompts(task: Task, path: Path) -> list[Example]:
    """Without any answers that the file gives."""
    return [replace(one, answer=()) for one in _examples(task, path, MAX_PROMPTS)]


def first_examples(task: Task, path: Path, count: int) -> list[Example]:
    """Return about `count` examples from the top of the file, and say nothing about it."""
    rng = random.Random("scratchpads")
    texts = _first_entries(task, path, count).texts.values()
    return [_example(task, Given.of(task, text), rng) for text in texts]


def labels_in(task: Task, path: Path, count: int | None = None) -> set[str]:
    """The nodes that a file names, or that its `first_examples` do. Only the task's keywords matter."""
    entries = _first_entries(task, path, count) if count else _entries(task, path, MAX_EXAMPLES)
    labels: set[str] = set()
    for number, text in entries.texts.items():
        with _located(path, f"{entries.unit} {number}"):
            labels |= Given.of(task, text).labels(task)
    return labels


def _tenths(marks: Marks) -> numpy.ndarray:
    """Send each example to a tenth of its file by its mark, so that a graph stays in one split."""
    # The last digit parts sampled graphs, so it is the same for all that `sample` prints.
    tenths = marks // 10 % 10
    if len(numpy.unique(tenths)) < 10:
        # Chance left a tenth of this small file empty, so its graphs are dealt out in turn.
        _, ranks = numpy.unique(marks, return_inverse=True)
        tenths = ranks % 10
    return tenths.astype(numpy.uint8)


@dataclass(frozen=True)
class ExampleFile:
    """Only the examples whose query has a right answer."""

    numbers: numpy.ndarray
    """For each: its form, how many edges and query nodes it has, those nodes, and its answer."""
    starts: numpy.ndarray
    marks: Marks
    tenths: numpy.ndarray
    """From 0 to 9, and the same for examples that share a mark."""
    counts: numpy.ndarray
    """How many given answers were wrong, were right but not the best, and had no right one."""

    @classmethod
    def read(cls, task: Task, path: Path) -> "ExampleFile":
        numbers, starts, marks, counts = array("i"), array("q", [0]), array("Q"), [0, 0, 0]
        rng = random.Random(0)
        for one in _examples(task, path, MAX_EXAMPLES):
            grades = task.grade(one) if one.answer else {}
            if not grades.get(task.strictest):
                given, one = bool(one.answer), task.solved(one, rng)
                if not task.is_right(one):
                    counts[2] += 1
                    continue
                counts[bool(grades.get(task.headline))] += given
            task.layout.check_fits(one.tokens[:-1])
            form, nodes = task.query_forms.index(one.query.form), one.query.nodes
            numbers.extend([form, len(one.graph.edges), len(nodes), *nodes])
            numbers.extend([*(node for edge in one.graph.edges for node in edge), *one.answer])
            starts.append(len(numbers))
            marks.append(one.mark)
        kind = numpy.uint16 if max(len(task.vocab), task.graphs.size) < 2**16 else numpy.int32
        tenths = _tenths(numpy.asarray(marks))
        arrays = map(numpy.asarray, (starts, marks, tenths, counts))
        return cls(numpy.asarray(numbers).astype(kind), *arrays)

    def example(self, task: Task, row: int) -> Example:
        form, edges, asked, *rest = self.numbers[self.starts[row] : self.starts[row + 1]].tolist()
        ends, answer = rest[asked : asked + 2 * edges], tuple(rest[asked + 2 * edges :])
        graph = Graph(tuple(zip(ends[::2], ends[1::2], strict=True)), task.graphs.directed)
        return task.example(graph, Query(task.query_forms[form], tuple(rest[:asked])), answer)
