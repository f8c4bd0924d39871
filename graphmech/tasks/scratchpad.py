"""Path tasks with a chain of thought: `1 2 | 3 2 | 2 4 S 1 E 4 PATH 4 2 3 1 THEN 1 2 4 <END>`.

The nodes before `THEN` are the scratchpad, and each is called a *note*. Only the path after `THEN` is
graded. `Scratchpad` keeps the two apart, and its subclasses say which notes a model is taught:

BackwardScratchpad    a search backward from the goal
WanderingScratchpad   a random walk from the goal, for reinforcement learning to improve on
EmptyScratchpad       no notes, as the control for the random walk
"""

import random
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphmech.config.format import FormatSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.formatted import Formatted
from graphmech.tasks.path import PathTask
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import END, Tokens

THEN = "THEN"
"""The keyword that ends the scratchpad."""
_WALK_STOPS_ONE_IN = 6
"""A random walk stops after each note with a chance of one in so many."""
_MAX_WALK_NOTES = 12


class WrongNote(NamedTuple):
    """The first token at which a scratchpad leaves the search that the model was taught."""

    position: int
    """Its index in the answer."""
    fault: str
    """What is wrong with it, as in "notes 7 a second time"."""
    right: Tokens
    """The tokens that would be right in its place."""


class Scratchpad(Formatted):
    """A path task whose answers are notes, then `THEN`, and then the path."""

    def __init__(self, plain: Task, settings: FormatSettings) -> None:
        if not _supports_scratchpad(plain, settings):
            raise GraphmechError(
                "task.scratchpad needs task=path, with a format that lists the edges; drop it"
            )
        self._path_task = Formatted(plain, settings, symbols=(THEN,))
        """Handles what follows `THEN`. It has this task's vocabulary and format, but no scratchpad."""
        super().__init__(plain, settings, symbols=(THEN,), scratchpad_end=THEN)
        self._then = self.vocab.keyword(THEN)

    # What each kind of scratchpad says about its notes.

    @abstractmethod
    def _right_notes(self, graph: Graph, query: Query, rng: random.Random) -> list[int]:
        """Returns notes that a right answer may open with."""

    @abstractmethod
    def _right_tokens_after(self, example: Example, notes: Sequence[int]) -> Tokens:
        """Returns the tokens that may follow these notes."""

    @abstractmethod
    def _completed_notes(self, example: Example, notes: list[int]) -> list[int] | None:
        """Returns a whole scratchpad that starts with these notes, or None if they are beyond repair."""

    def _evidence_for_note(
        self, example: Example, note: int, earlier_notes: Sequence[int]
    ) -> Evidence | None:
        """Returns the edge that a note rests on, if it rests on any."""
        return None

    def wrong_note(self, example: Example) -> WrongNote | None:
        """Returns the scratchpad's first wrong token, or None if it has none or any notes will do."""
        return None

    # Taking answers apart and putting them together.

    def split_at_then(self, example: Example) -> tuple[list[int] | None, Example]:
        """Splits an answer at `THEN`. Returns the notes, and the example with only the path as its answer.

        The notes are None if they hold anything but nodes. With no `THEN`, the whole answer is notes.
        """
        answer = example.answer
        end = answer.index(self._then) if self._then in answer else len(answer)
        return self.read_nodes(answer[:end]), replace(example, answer=answer[end + 1 :])

    def _write_scratchpad(self, notes: Sequence[int]) -> Tokens:
        return (*self.write_nodes(notes), self._then)

    def with_scratchpad(self, example: Example, rng: random.Random) -> Example:
        """Returns the example with a right scratchpad before its path, if it gives the path alone."""
        has_notes = self._then in example.answer[1:]
        if has_notes or not example.answer:
            return example
        path = example.answer[1:] if example.answer[0] == self._then else example.answer
        notes = self._right_notes(example.graph, example.query, rng)
        return replace(example, answer=self._write_scratchpad(notes) + path)

    def with_notes_of(self, answered: Example, reference: Example) -> Example | None:
        """Returns `reference` with the notes of `answered`, or None if those cannot be read."""
        notes, _ = self.split_at_then(answered)
        if notes is None or self._then not in answered.answer:
            return None
        _, path_example = self.split_at_then(reference)
        return replace(reference, answer=self._write_scratchpad(notes) + path_example.answer)

    def as_plain(self, example: Example) -> Example:
        _, path_example = self.split_at_then(example)
        return self._path_task.as_plain(path_example)

    def write_answer(self, plain: Tokens) -> Tokens:
        """Returns a plain answer in this task's format, after an empty scratchpad."""
        return (self._then, *self._path_task.write_answer(plain))

    # The methods of a task. Each joins what holds for the notes to what holds for the path.

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        notes = self._right_notes(graph, query, rng)
        return self._write_scratchpad(notes) + self._path_task.solve(graph, query, rng)

    def completions(self, example: Example, draws: int) -> Iterator[Tokens]:
        notes, path_example = self.split_at_then(example)
        if notes is None:
            return
        completed_notes = self._completed_notes(example, notes)
        if completed_notes is None:
            return
        scratchpad_is_closed = self._then in example.answer
        scratchpad = self._write_scratchpad(notes if scratchpad_is_closed else completed_notes)
        for path in self._path_task.completions(path_example, draws):
            yield scratchpad + path

    def can_be_right(self, example: Example) -> bool:
        notes, path_example = self.split_at_then(example)
        if notes is None and self._then not in example.answer:
            return False  # the scratchpad has broken off, as with `<END>`, and no path has begun
        return self._path_task.can_be_right(path_example)

    def first_slip(self, example: Example) -> int | None:
        """Returns where a wrong answer first goes wrong, which may be in its scratchpad.

        The path could still have been right from there. But the model builds its path on its notes.
        """
        slip = super().first_slip(example)
        if slip is None:
            return None
        wrong_note = self.wrong_note(example)
        return wrong_note.position if wrong_note else slip

    def right_tokens(self, example: Example) -> list[Tokens]:
        notes, path_example = self.split_at_then(example)
        in_scratchpad = self._right_tokens_in_scratchpad(example, notes or [])
        return in_scratchpad + self._path_task.right_tokens(path_example)

    def choices(self, example: Example) -> list[Choice]:
        """Returns the choice at each token. In the scratchpad, every node and `THEN` are on offer."""
        notes, path_example = self.split_at_then(example)
        offered = frozenset((*self.write_nodes(example.graph.nodes), self._then))
        in_scratchpad = [
            Choice(frozenset(right), offered)
            for right in self._right_tokens_in_scratchpad(example, notes or [])
        ]
        return in_scratchpad + self._path_task.choices(path_example)

    def _right_tokens_in_scratchpad(self, example: Example, notes: list[int]) -> list[Tokens]:
        """Returns the right tokens at each of the notes, and at `THEN`."""
        return [self._right_tokens_after(example, notes[:count]) for count in range(len(notes) + 1)]

    def evidence(self, example: Example) -> list[Evidence | None]:
        notes, path_example = self.split_at_then(example)
        notes = notes or []
        for_notes = [
            self._evidence_for_note(example, note, notes[:index])
            for index, note in enumerate(notes)
        ]
        return [*for_notes, None, *self._path_task.evidence(path_example)]  # `THEN` needs no edge


def _supports_scratchpad(task: Task, settings: FormatSettings) -> bool:
    """Returns whether the task writes whole forward paths, with one token a node, over listed edges."""
    if not isinstance(task, PathTask) or not task.writes_whole_path or task.writes_backward:
        return False
    return len(task.layout.parts) == 1 and settings.lists_edges


class BackwardScratchpad(Scratchpad):
    """Its notes are all the nodes that reach the goal, each with an edge into an earlier note."""

    def _right_notes(self, graph: Graph, query: Query, rng: random.Random) -> list[int]:
        _, goal = query.nodes
        return _finish_search(graph, goal, [], rng)

    def _right_tokens_after(self, example: Example, notes: Sequence[int]) -> Tokens:
        _, goal = example.query.nodes
        frontier = _frontier(example.graph, goal, notes)
        return self.write_nodes(frontier) if frontier else (self._then,)

    def _completed_notes(self, example: Example, notes: list[int]) -> list[int] | None:
        _, goal = example.query.nodes
        # Notes are not graded, so repeats and a wrong order pass. A node that cannot reach the goal
        # would lead the rest of the search astray.
        if not set(notes) <= example.graph.distances_to(goal).keys():
            return None
        return _finish_search(example.graph, goal, notes, random.Random(0))

    def _evidence_for_note(
        self, example: Example, note: int, earlier_notes: Sequence[int]
    ) -> Evidence | None:
        _, goal = example.query.nodes
        leads_into = _frontier(example.graph, goal, earlier_notes).get(note, note)
        edge = example.graph.index.get((note, leads_into))
        return None if edge is None else Evidence((edge,), needed=edge, kind="forced")

    def wrong_note(self, example: Example) -> WrongNote | None:
        notes: list[int] = []
        for position, token in enumerate(example.answer):
            right = self._right_tokens_after(example, notes)
            if token not in right:
                return WrongNote(position, self._fault_of(token, notes), right)
            if token == self._then:
                break
            notes.append(self.layout.node_of[token,])
        return None

    def _fault_of(self, token: int, notes: Sequence[int]) -> str:
        """Returns why a token may not follow these notes, given that it may not."""
        word = self.vocab.words[token]
        node = self.layout.node_of.get((token,))
        if token == self._then:
            return "ends before the search is done"
        if node is None:
            return f"holds {word}, which is no node"
        if not notes:
            return f"opens with {word}, which is not the goal"
        if node in notes:
            return f"notes {word} a second time"
        return f"notes {word}, which has no edge into an earlier note"


def _frontier(graph: Graph, goal: int, notes: Sequence[int]) -> dict[int, int]:
    """Returns the nodes that a backward search may note next, each with a note that it leads into."""
    if not notes:
        return {goal: goal}
    frontier = {}
    for note in notes:
        for parent in graph.predecessors.get(note, ()):
            if parent not in notes:
                frontier[parent] = note
    return frontier


def _finish_search(graph: Graph, goal: int, notes: list[int], rng: random.Random) -> list[int]:
    """Returns the notes, continued with random nodes of the frontier until that is empty."""
    while frontier := _frontier(graph, goal, notes):
        notes = [*notes, rng.choice(list(frontier))]
    return notes


class WanderingScratchpad(Scratchpad):
    """Its notes are a random walk from the goal, along edges in either direction.

    Training shows such a walk, and then a path that steps to a noted node where it can, and else to
    any. Neither shows how to search, so whatever search a reward then brings is the model's own.
    """

    notes_are_free = True

    def demonstration(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        start, goal = query.nodes
        notes = self._random_walk(graph, goal, rng)
        path = [start]
        while next_nodes := _demonstrated_next_nodes(graph, path, goal, notes):
            path.append(rng.choice(next_nodes))
        plain_answer = (*self.plain.write_nodes(path), END)
        return self._write_scratchpad(notes) + self._path_task.write_answer(plain_answer)

    def _random_walk(self, graph: Graph, goal: int, rng: random.Random) -> list[int]:
        notes = [goal]
        while len(notes) < _MAX_WALK_NOTES:
            neighbours = _neighbours(graph, notes[-1])
            if not neighbours or rng.randrange(_WALK_STOPS_ONE_IN) == 0:
                break
            notes.append(rng.choice(neighbours))
        return notes

    def soft_targets(self, example: Example) -> list[Tokens]:
        """Returns the distribution from which `demonstration` drew each token.

        A distribution is a tuple in which tokens are repeated in proportion to their probability.
        """
        notes, path_example = self.split_at_then(example)
        # `_path_targets` can follow only a path with one token for each step, and one for its end.
        has_simple_path_format = self.format.step == "{node}" and len(self.layout.end) == 1
        if notes is None or not has_simple_path_format:
            return [(token,) for token in example.answer]
        return self._scratchpad_targets(example, notes) + self._path_targets(path_example, notes)

    def _scratchpad_targets(self, example: Example, notes: list[int]) -> list[Tokens]:
        targets = [self._right_tokens_after(example, [])]
        for count, note in enumerate(notes, start=1):
            neighbours = self.write_nodes(_neighbours(example.graph, note))
            if not neighbours or count >= _MAX_WALK_NOTES:
                targets.append((self._then,))
            else:
                # With n neighbours, five of each and n of `THEN` give stopping one chance in six.
                going_on = neighbours * (_WALK_STOPS_ONE_IN - 1)
                stopping = (self._then,) * len(neighbours)
                targets.append(going_on + stopping)
        return targets

    def _path_targets(self, path_example: Example, notes: list[int]) -> list[Tokens]:
        _, goal = path_example.query.nodes
        targets = []
        path: list[int] = []
        for token in path_example.answer:
            node = self.layout.node_of.get((token,))
            next_nodes = []
            if node is not None:
                if path:
                    next_nodes = _demonstrated_next_nodes(path_example.graph, path, goal, notes)
                path.append(node)
            targets.append(self.write_nodes(next_nodes) if next_nodes else (token,))
        return targets

    def _right_notes(self, graph: Graph, query: Query, rng: random.Random) -> list[int]:
        """Returns a shortest path from the goal back to the start, although any notes would do."""
        _, goal = query.nodes
        path = self.plain.read_nodes(self.plain.solve(graph, query, rng)[:-1])
        return path[::-1] if path else [goal]

    def _right_tokens_after(self, example: Example, notes: Sequence[int]) -> Tokens:
        _, goal = example.query.nodes
        if not notes:
            return self.write_nodes([goal])
        return (*self.write_nodes(_neighbours(example.graph, notes[-1])), self._then)

    def _completed_notes(self, example: Example, notes: list[int]) -> list[int]:
        _, goal = example.query.nodes
        return notes or [goal]


def _neighbours(graph: Graph, node: int) -> list[int]:
    return sorted({*graph.successors.get(node, ()), *graph.predecessors.get(node, ())})


def _demonstrated_next_nodes(
    graph: Graph, path: Sequence[int], goal: int, notes: Sequence[int]
) -> list[int]:
    """Returns where the path after a random walk may go next: to noted nodes, or to any if none is."""
    if path[-1] == goal:
        return []
    unvisited = [node for node in graph.successors.get(path[-1], ()) if node not in path]
    noted = [node for node in unvisited if node in notes]
    return noted or unvisited


class EmptyScratchpad(WanderingScratchpad):
    """The control for the random walk. It notes nothing, and so every step of its path is a guess."""

    def _random_walk(self, graph: Graph, goal: int, rng: random.Random) -> list[int]:
        return []

    def _right_notes(self, graph: Graph, query: Query, rng: random.Random) -> list[int]:
        return []

    def _right_tokens_after(self, example: Example, notes: Sequence[int]) -> Tokens:
        return (self._then,)

    def _completed_notes(self, example: Example, notes: list[int]) -> list[int]:
        return notes


def make_scratchpad_task(plain: Task, settings: FormatSettings, kind: object) -> Scratchpad:
    """Returns the task with the kind of scratchpad that `task.scratchpad` names."""
    if kind in ("backward", True):
        return BackwardScratchpad(plain, settings)
    if kind == "wander":
        return WanderingScratchpad(plain, settings)
    if kind == "empty":
        return EmptyScratchpad(plain, settings)
    raise GraphmechError(
        f"task.scratchpad={kind} is not allowed; use backward, wander, empty or null"
    )
