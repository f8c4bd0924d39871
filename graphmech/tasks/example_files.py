"""Files of examples: one on each line, or a JSON array. They are held as one array of numbers."""

import json
import random
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy

from graphmech.console import if_slow
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import fingerprint
from graphmech.tasks.example import Example, Query
from graphmech.tasks.parsing import as_record, read_parts, record_labels, without_end
from graphmech.tasks.task import Task
from graphmech.text_files import read_text

MAX_PROMPTS, MAX_EXAMPLES = 200_000, 1_000_000
MAX_BYTES = 300 * 2**20
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def _entries(path: Path, most: int) -> list[tuple[str, str]]:
    """Each with where it stands. Blank lines and # comments are passed over."""
    text, entries = read_text(path, MAX_BYTES).rstrip("\x1a"), list[tuple[str, str]]()
    if opening := re.match(r"\s*\[\s*(?=[{\"\]])", text):
        at = opening.end()
        while text[at : at + 1] != "]" and len(entries) <= most:
            with _located(path, place := f"item {len(entries) + 1}"):
                item, end = json.JSONDecoder().raw_decode(text, at)
            entries.append((place, item if isinstance(item, str) else text[at:end]))
            at = _BETWEEN_ITEMS.match(text, end).end()  # type: ignore[union-attr]
        if len(entries) <= most and text[at + 1 :].strip():
            raise GraphmechError(f"{path.name} goes on after its JSON array; keep one array")
    else:
        numbered = enumerate(map(str.strip, text.splitlines()), start=1)
        entries = [(f"line {n}", line) for n, line in numbered if line and not line.startswith("#")]
    if not 1 <= len(entries) <= most:
        raise GraphmechError(f"{path.name} holds {len(entries):,} prompts; give 1 to {most:,}")
    return entries


@contextmanager
def _located(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except GraphmechError as error:
        raise GraphmechError(f"{path.name}, {place}: {error}") from None
    except json.JSONDecodeError as error:
        raise GraphmechError(
            f"{path.name}, {place}: this is no valid JSON ({error}); mend it"
        ) from None


def _examples(task: Task, path: Path, most: int) -> Iterator[Example]:
    """An answer that is given has its end, whether or not the file writes that."""
    for place, text in if_slow(_entries(path, most), f"reading {path.name}"):
        with _located(path, place):
            edges, query, answer = read_parts(task, text)
            whole = answer and without_end(task, answer) + task.end
            yield task.example(Graph(tuple(edges), task.graphs.directed), query, whole)


def read_prompts(task: Task, path: Path) -> list[Example]:
    """Without any answers that the file gives."""
    return [replace(one, answer=()) for one in _examples(task, path, MAX_PROMPTS)]


def labels_in(task: Task, path: Path) -> set[str]:
    """The nodes that a file names. Only the task's keywords matter here."""
    labels, texts = set[str](), []
    for place, text in _entries(path, MAX_EXAMPLES):
        with _located(path, place):
            if (record := as_record(task, text)) is None or "prompt" in record:
                texts.append(f"{record['prompt']} {record.get('answer') or ''}" if record else text)
            else:
                edges, ends, walked = record_labels(record)
                labels.update(ends, walked, *edges)
    for first in range(0, len(texts), 1000):
        with _located(path, f"after example {first:,}"):
            labels |= task.vocab.labels_in("\n".join(texts[first : first + 1000]))
    return labels


@dataclass(frozen=True)
class ExampleFile:
    """Only the examples whose query has a right answer."""

    numbers: numpy.ndarray
    """For each: its form, how many edges and query nodes it has, those nodes, and its answer."""
    starts: numpy.ndarray
    marks: numpy.ndarray
    """The fingerprint of each one's graph or, where no edges are listed, of its query."""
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
            task.check_fits(one.tokens[:-1])
            form, nodes = task.query_forms.index(one.query.form), one.query.nodes
            numbers.extend([form, len(one.graph.edges), len(nodes), *nodes])
            numbers.extend([*(node for edge in one.graph.edges for node in edge), *one.answer])
            starts.append(len(numbers))
            marks.append(
                fingerprint(
                    one.graph
                    if one.graph.edges
                    else Graph(((nodes[0], nodes[-1]),) if nodes else ())
                )
            )
        kind = numpy.uint16 if max(len(task.vocab), task.graphs.size) < 2**16 else numpy.int32
        return cls(
            numpy.asarray(numbers).astype(kind), *map(numpy.asarray, (starts, marks, counts))
        )

    def example(self, task: Task, row: int) -> Example:
        form, edges, asked, *rest = self.numbers[self.starts[row] : self.starts[row + 1]].tolist()
        ends, answer = rest[asked : asked + 2 * edges], tuple(rest[asked + 2 * edges :])
        graph = Graph(tuple(zip(ends[::2], ends[1::2], strict=True)), task.graphs.directed)
        return task.example(graph, Query(task.query_forms[form], tuple(rest[:asked])), answer)
