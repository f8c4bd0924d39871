"""A path task whose answers think aloud first: `1 2 | 3 2 | 2 4 S 1 E 4 PATH 4 2 3 1 THEN 1 2 4 <END>`.

The scratchpad holds the nodes that reach the goal, in any order in which each has an edge into one
that is already written. Only the path is graded.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphmech.config.format import FormatSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.formatted import Formatted
from graphmech.tasks.path import PathTask
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import Tokens

MARK = "THEN"


def _open_nodes(graph: Graph, goal: int, written: Sequence[int]) -> dict[int, int]:
    """Those that may be written next, each with a written node that it has an edge into."""
    before = ((u, v) for v in written for u in graph.predecessors.get(v, ()))
    return {u: v for u, v in before if u not in written} if written else {goal: goal}


class Scratchpad(Formatted):
    def __init__(self, plain: Task, settings: FormatSettings, kind: object) -> None:
        if kind != "backward":
            raise GraphmechError(f"task.scratchpad={kind} is not allowed; use backward or null")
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

    def parted(self, example: Example) -> tuple[list[int] | None, Example]:
        """The scratchpad's nodes, or None if it holds anything else, and the example with its path alone."""
        end = (*example.answer, self._mark).index(self._mark)
        return self.read_nodes(example.answer[:end]), replace(
            example, answer=example.answer[end + 1 :]
        )

    def _filled(self, graph: Graph, goal: int, written: list[int], rng: random.Random) -> Tokens:
        while options := _open_nodes(graph, goal, written):
            written = [*written, rng.choice(list(options))]
        return *self.write_nodes(written), self._mark

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return self._filled(graph, query.nodes[1], [], rng) + self._path.solve(graph, query, rng)

    def with_scratchpad(self, example: Example, rng: random.Random) -> Example:
        """Return the example with a right scratchpad before its path, if it gives the path alone."""
        has_notes = self._mark in example.answer[1:]
        if has_notes or not example.answer:
            return example
        path = example.answer[1:] if example.answer[0] == self._mark else example.answer
        notes = self._filled(example.graph, example.query.nodes[1], [], rng)
        return replace(example, answer=notes + path)

    def completions(self, example: Example, draws: int) -> Iterator[Tokens]:
        written, path = self.parted(example)
        so_far, goal = (
            example.answer[: len(example.answer) - len(path.answer)],
            example.query.nodes[1],
        )
        if written is not None and set(written) <= example.graph.distances_to(goal).keys():
            if self._mark not in so_far:
                so_far = self._filled(example.graph, goal, written, random.Random(0))
            yield from (so_far + answer for answer in self._path.completions(path, draws))

    def as_plain(self, example: Example) -> Example:
        return self._path.as_plain(self.parted(example)[1])

    def write_answer(self, plain: Tokens) -> Tokens:
        """With an empty scratchpad."""
        return self._mark, *self._path.write_answer(plain)

    def can_be_right(self, example: Example) -> bool:
        written, path = self.parted(example)
        return (written is not None or self._mark in example.answer) and self._path.can_be_right(
            path
        )

    def _options(self, example: Example) -> list[dict[int, int]]:
        """At each token of the scratchpad, and at its mark."""
        written, goal = self.parted(example)[0] or [], example.query.nodes[1]
        return [_open_nodes(example.graph, goal, written[:n]) for n in range(len(written) + 1)]

    def right_tokens(self, example: Example) -> list[Tokens]:
        own = [self.write_nodes(options) or (self._mark,) for options in self._options(example)]
        return own + self._path.right_tokens(self.parted(example)[1])

    def choices(self, example: Example) -> list[Choice]:
        """In the scratchpad every node of the graph is on offer, and no edges are left to count."""
        on_path = self._path.choices(self.parted(example)[1])
        own = self.right_tokens(example)[: -len(on_path)]
        offered = frozenset((*self.write_nodes(example.graph.nodes), self._mark))
        return [Choice(frozenset(right), offered) for right in own] + on_path

    def evidence(self, example: Example) -> list[Evidence | None]:
        written, path = self.parted(example)
        steps = zip(written or (), self._options(example), strict=False)
        edges = [
            example.graph.index.get((node, options.get(node, node))) for node, options in steps
        ]
        own = [None if edge is None else Evidence((edge,), edge, "forced") for edge in edges]
        return [*own, None, *self._path.evidence(path)]
