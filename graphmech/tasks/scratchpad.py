"""Path tasks whose answers think aloud first: `1 2 | 3 2 | 2 4 S 1 E 4 PATH 4 2 3 1 THEN 1 2 4 <END>`.

The nodes before `THEN` are the scratchpad, or notes, which is a chain of thought. Only the path is
graded. `Scratchpad` keeps the two apart, and its subclasses say which notes a model is taught.
"""

import random
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphmech.config.format import FormatSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.formatted import Formatted
from graphmech.tasks.path import PathTask
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import END, Tokens

MARK = "THEN"
_STOPS_ONE_IN, _MOST_NOTES = 6, 12
"""A wanderer stops after each note with a chance of one in so many, and at the latest after so many."""


class Scratchpad(Formatted):
    def __init__(self, plain: Task, settings: FormatSettings) -> None:
        is_plain = (
            isinstance(plain, PathTask) and plain.writes_whole_path and not plain.writes_backward
        )
        if not (is_plain and len(plain.layout.parts) == 1 and settings.lists_edges):
            raise GraphmechError(
                "task.scratchpad needs task=path, with a format that lists the edges; drop it"
            )
        self._path = Formatted(plain, settings, symbols=(MARK,))
        super().__init__(plain, settings, symbols=(MARK,), scratchpad_end=MARK)
        self._mark = self.vocab.keyword(MARK)

    @abstractmethod
    def _right_notes(self, graph: Graph, query: Query, rng: random.Random) -> list[int]:
        """Returns notes that a right answer may open with."""

    @abstractmethod
    def _right_after(self, example: Example, written: Sequence[int]) -> Tokens:
        """Returns the tokens that may follow these notes."""

    @abstractmethod
    def _finished(self, example: Example, written: list[int]) -> list[int] | None:
        """Returns right notes that start with these, or None if there are none."""

    def parted(self, example: Example) -> tuple[list[int] | None, Example]:
        """Returns the notes, or None if they hold anything but nodes, and the example with its path alone."""
        end = (*example.answer, self._mark).index(self._mark)
        path = replace(example, answer=example.answer[end + 1 :])
        return self.read_nodes(example.answer[:end]), path

    def _written_notes(self, notes: Sequence[int]) -> Tokens:
        return *self.write_nodes(notes), self._mark

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        notes = self._written_notes(self._right_notes(graph, query, rng))
        return notes + self._path.solve(graph, query, rng)

    def with_scratchpad(self, example: Example, rng: random.Random) -> Example:
        """Returns the example with a right scratchpad before its path, if it gives the path alone."""
        has_notes = self._mark in example.answer[1:]
        if has_notes or not example.answer:
            return example
        path = example.answer[1:] if example.answer[0] == self._mark else example.answer
        notes = self._written_notes(self._right_notes(example.graph, example.query, rng))
        return replace(example, answer=notes + path)

    def with_notes_of(self, answered: Example, reference: Example) -> Example | None:
        """Returns the reference's path after another answer's notes, or None if those cannot be read."""
        notes, _ = self.parted(answered)
        if notes is None or self._mark not in answered.answer:
            return None
        _, path = self.parted(reference)
        return replace(reference, answer=self._written_notes(notes) + path.answer)

    def completions(self, example: Example, draws: int) -> Iterator[Tokens]:
        written, path = self.parted(example)
        finished = None if written is None else self._finished(example, written)
        if written is None or finished is None:
            return
        notes = self._written_notes(written if self._mark in example.answer else finished)
        yield from (notes + answer for answer in self._path.completions(path, draws))

    def as_plain(self, example: Example) -> Example:
        return self._path.as_plain(self.parted(example)[1])

    def write_answer(self, plain: Tokens) -> Tokens:
        """Returns the answer with an empty scratchpad."""
        return self._mark, *self._path.write_answer(plain)

    def can_be_right(self, example: Example) -> bool:
        written, path = self.parted(example)
        can_reach_the_path = written is not None or self._mark in example.answer
        return can_reach_the_path and self._path.can_be_right(path)

    def _right_in_notes(self, example: Example) -> list[Tokens]:
        """Returns the right tokens at each of the notes, and at their mark."""
        written = self.parted(example)[0] or []
        return [self._right_after(example, written[:count]) for count in range(len(written) + 1)]

    def right_tokens(self, example: Example) -> list[Tokens]:
        return self._right_in_notes(example) + self._path.right_tokens(self.parted(example)[1])

    def choices(self, example: Example) -> list[Choice]:
        """In the scratchpad every node of the graph is on offer, and no edges are left to count."""
        offered = frozenset((*self.write_nodes(example.graph.nodes), self._mark))
        in_notes = [Choice(frozenset(right), offered) for right in self._right_in_notes(example)]
        return in_notes + self._path.choices(self.parted(example)[1])

    def evidence(self, example: Example) -> list[Evidence | None]:
        written, path = self.parted(example)
        notes = written or []
        in_notes = [self._evidence_for_note(example, notes[: n + 1]) for n in range(len(notes))]
        return [*in_notes, None, *self._path.evidence(path)]

    def _evidence_for_note(self, example: Example, written: Sequence[int]) -> Evidence | None:
        """Returns the edge that the last of these notes rests on, if it rests on any."""
        return None


def _open_nodes(graph: Graph, goal: int, written: Sequence[int]) -> dict[int, int]:
    """Returns those that a backward search may write next, each with a written node that it leads into."""
    if not written:
        return {goal: goal}
    edges_into_notes = ((u, v) for v in written for u in graph.predecessors.get(v, ()))
    return {u: v for u, v in edges_into_notes if u not in written}


class BackwardScratchpad(Scratchpad):
    """The notes hold all the nodes that reach the goal, each with an edge into one that is written before."""

    def _filled(self, graph: Graph, goal: int, written: list[int], rng: random.Random) -> list[int]:
        while options := _open_nodes(graph, goal, written):
            written = [*written, rng.choice(list(options))]
        return written

    def _right_notes(self, graph: Graph, query: Query, rng: random.Random) -> list[int]:
        return self._filled(graph, query.nodes[1], [], rng)

    def _right_after(self, example: Example, written: Sequence[int]) -> Tokens:
        options = _open_nodes(example.graph, example.query.nodes[1], written)
        return self.write_nodes(options) or (self._mark,)

    def _finished(self, example: Example, written: list[int]) -> list[int] | None:
        graph, goal = example.graph, example.query.nodes[1]
        if not set(written) <= graph.distances_to(goal).keys():
            return None
        return self._filled(graph, goal, written, random.Random(0))

    def _evidence_for_note(self, example: Example, written: Sequence[int]) -> Evidence | None:
        *before, note = written
        leads_into = _open_nodes(example.graph, example.query.nodes[1], before).get(note, note)
        edge = example.graph.index.get((note, leads_into))
        return None if edge is None else Evidence((edge,), edge, "forced")


def _neighbours(graph: Graph, node: int) -> list[int]:
    return sorted({*graph.successors.get(node, ()), *graph.predecessors.get(node, ())})


class WanderingScratchpad(Scratchpad):
    """The notes follow edges from the goal, in either direction and with no aim.

    Training shows such a walk, and then a path that takes a noted step where there is one, and else
    any. Neither shows how to search, so whatever search a reward then brings is the model's own.
    """

    notes_are_free = True

    def demonstration(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        start, goal = query.nodes
        notes = self._wandered(graph, goal, rng)
        path = [start]
        while steps := _steps_on(graph, path, goal, notes):
            path.append(rng.choice(steps))
        return self._written_notes(notes) + self._path.write_answer(
            (*self.plain.write_nodes(path), END)
        )

    def _wandered(self, graph: Graph, goal: int, rng: random.Random) -> list[int]:
        notes = [goal]
        while len(notes) < _MOST_NOTES:
            onward = _neighbours(graph, notes[-1])
            if not onward or rng.randrange(_STOPS_ONE_IN) == 0:
                break
            notes.append(rng.choice(onward))
        return notes

    def soft_targets(self, example: Example) -> list[Tokens]:
        """A token is listed as often as its share of the wanderer's chances."""
        graph, goal = example.graph, example.query.nodes[1]
        notes, path_alone = self.parted(example)
        if notes is None or self.format.step != "{node}" or len(self.layout.end) != 1:
            return [(token,) for token in example.answer]
        targets = [self._right_after(example, [])]
        for count, note in enumerate(notes, start=1):
            onward = self.write_nodes(_neighbours(graph, note)) if count < _MOST_NOTES else ()
            targets.append(onward * (_STOPS_ONE_IN - 1) + (self._mark,) * max(1, len(onward)))
        path: list[int] = []
        for token in path_alone.answer:
            node = self.layout.node_of.get((token,))
            steps = _steps_on(graph, path, goal, notes) if path and node is not None else []
            targets.append(self.write_nodes(steps) or (token,))
            path += [] if node is None else [node]
        return targets

    def _right_notes(self, graph: Graph, query: Query, rng: random.Random) -> list[int]:
        """Any notes would do. These walk a shortest path from the goal back to the start."""
        path = self.plain.read_nodes(self.plain.solve(graph, query, rng)[:-1])
        return list(reversed(path or [query.nodes[1]]))

    def _right_after(self, example: Example, written: Sequence[int]) -> Tokens:
        if not written:
            return self.write_nodes(example.query.nodes[1:])
        return *self.write_nodes(_neighbours(example.graph, written[-1])), self._mark

    def _finished(self, example: Example, written: list[int]) -> list[int]:
        return written or [example.query.nodes[1]]


class EmptyScratchpad(WanderingScratchpad):
    """The control for a wanderer. It notes nothing, and so every step of its path is a guess."""

    def _wandered(self, graph: Graph, goal: int, rng: random.Random) -> list[int]:
        return []

    def _right_notes(self, graph: Graph, query: Query, rng: random.Random) -> list[int]:
        return []

    def _right_after(self, example: Example, written: Sequence[int]) -> Tokens:
        return (self._mark,)

    def _finished(self, example: Example, written: list[int]) -> list[int]:
        return written


def _steps_on(graph: Graph, path: Sequence[int], goal: int, notes: Sequence[int]) -> list[int]:
    """Returns where a wanderer's path may go next: to a noted node if it can, and nowhere from the goal."""
    if path[-1] == goal:
        return []
    onward = [node for node in graph.successors.get(path[-1], ()) if node not in path]
    return [node for node in onward if node in notes] or onward


def with_a_scratchpad(plain: Task, settings: FormatSettings, kind: object) -> Scratchpad:
    if kind in ("backward", True):
        return BackwardScratchpad(plain, settings)
    if kind == "wander":
        return WanderingScratchpad(plain, settings)
    if kind == "empty":
        return EmptyScratchpad(plain, settings)
    raise GraphmechError(
        f"task.scratchpad={kind} is not allowed; use backward, wander, empty or null"
    )
