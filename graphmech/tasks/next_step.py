"""The first step of a shortest path: `<START> 1 2 | 2 4 S 1 E 4 PATH 1 2 <END>`."""

import random
from dataclasses import replace

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.sources import GraphSource
from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.path import Ends, Hops, PathTask
from graphmech.tasks.vocab import END, Tokens


class NextStepTask(PathTask):
    """The queries are those of the path task, and each answer is the opening of a whole path.

    A step is `local` if some path to the goal opens with it, and `shortest` if a shortest one does.
    """

    title = "Finding the next step of a shortest path"
    writes_whole_path = False

    def __init__(
        self,
        world: GraphSource,
        hops: Hops = None,
        test_hops: Hops = None,
        ends: Ends = "any",
        test_ends: Ends | None = None,
        repeats_start: bool = True,
    ) -> None:
        if not isinstance(repeats_start, bool):
            raise GraphmechError(
                f"task.repeats_start={repeats_start} is not allowed; use true or false"
            )
        super().__init__(world, hops, test_hops, ends, test_ends)
        self.grades = ("local", "shortest")
        self._whole_paths = PathTask(world, hops, test_hops, ends, test_ends)
        self._repeats_start = repeats_start
        self._written = slice(0, 2) if repeats_start else slice(1, 2)
        """The nodes of a whole path that an answer writes."""

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return *super().solve(graph, query, rng)[:-1][self._written], END

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        return *super().guess(believed, query, rng)[:-1][self._written], END

    def path_of(self, example: Example) -> list[int] | None:
        """Return the start and the next node, if the answer is one step from the start."""
        if example.answer[-1:] != (END,):
            return None
        nodes = self._from_start(example, self.read_nodes(example.answer[:-1]) or [])
        is_one_step = len(nodes) == 2 and nodes[0] == example.query.nodes[0]
        return nodes if is_one_step else None

    def _from_start(self, example: Example, written: list[int]) -> list[int]:
        return written if self._repeats_start else [example.query.nodes[0], *written]

    def walked(self, example: Example) -> list[Edge]:
        nodes = self._from_start(example, self.layout.written_nodes(example.answer))
        return [(nodes[0], nodes[1])] if len(nodes) > 1 else []

    def grade(self, example: Example) -> dict[str, bool]:
        step = self.path_of(example)
        if step is None or (step[0], step[1]) not in example.graph.index:
            return dict.fromkeys(self.grades, False)
        start, goal = example.query.nodes
        # A step that must be taken back opens no path, though the goal may stay within reach.
        other_edges = tuple(edge for edge in example.graph.edges if start not in edge)
        hops_left = Graph(other_edges, example.graph.directed).distances_to(goal).get(step[1])
        return {
            "local": hops_left is not None,
            "shortest": hops_left == self.difficulty(example) - 1,
        }

    def can_be_right(self, example: Example) -> bool:
        start = example.query.nodes[0]
        for node in example.graph.successors.get(start, []):
            answer = (*self.write_nodes([start, node][self._written]), END)
            opens_alike = answer[: len(example.answer)] == example.answer
            if opens_alike and self.is_right(replace(example, answer=answer)):
                return True
        return False

    def _walked_on(self, example: Example) -> Example:
        """Return the example with a whole path as its answer, which opens with the same step."""
        start, goal = example.query.nodes
        step = self.path_of(example) or [start, start]
        onward = Query(example.query.form, (step[1], goal))
        rest = self._whole_paths.solve(example.graph, onward, random.Random(0))
        return replace(example, answer=(*self.write_nodes([start]), *rest))

    def right_tokens(self, example: Example) -> list[Tokens]:
        of_whole_path = self._whole_paths.right_tokens(self._walked_on(example))
        return [*of_whole_path[self._written], (END,)]

    def choices(self, example: Example) -> list[Choice]:
        of_whole_path = self._whole_paths.choices(self._walked_on(example))
        return [*of_whole_path[self._written], Choice(frozenset([END]))]

    def evidence(self, example: Example) -> list[Evidence | None]:
        of_whole_path = self._whole_paths.evidence(self._walked_on(example))
        return [*of_whole_path[self._written], None]
