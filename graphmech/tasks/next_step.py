"""The task of the first step of a shortest path: `<START> 1 2 | 2 4 S 1 E 4 PATH 1 2 <END>`.

The queries are those of the path task, but an answer stops after one step. It earns the grade `local`
if some path to the goal opens with that step, and `shortest` if a shortest path does.
"""

import random
from dataclasses import replace

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.sources import GraphSource
from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.path import Ends, Hops, PathTask
from graphmech.tasks.vocab import END, Tokens


class NextStepTask(PathTask):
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
        """With `repeats_start` an answer is `1 2 <END>`, and without it `2 <END>`."""
        if not isinstance(repeats_start, bool):
            raise GraphmechError(
                f"task.repeats_start={repeats_start} is not allowed; use true or false"
            )
        super().__init__(world, hops, test_hops, ends, test_ends)
        self.grades = ("local", "shortest")
        self._whole_path_task = PathTask(world, hops, test_hops, ends, test_ends)
        self._repeats_start = repeats_start
        self._answer_slice = slice(0, 2) if repeats_start else slice(1, 2)
        """The nodes of a whole path that an answer writes."""

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return self._cut_after_one_step(super().solve(graph, query, rng))

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        return self._cut_after_one_step(super().guess(believed, query, rng))

    def _cut_after_one_step(self, whole_answer: Tokens) -> Tokens:
        path = whole_answer[:-1]
        return (*path[self._answer_slice], END)

    def path_of(self, example: Example) -> list[int] | None:
        """Returns the start and the next node if the answer is one step from the start, or else None."""
        if example.answer[-1:] != (END,):
            return None
        nodes = self._with_start(example, self.read_nodes(example.answer[:-1]) or [])
        is_one_step = len(nodes) == 2 and nodes[0] == example.query.nodes[0]
        return nodes if is_one_step else None

    def walked(self, example: Example) -> list[Edge]:
        nodes = self._with_start(example, self.layout.written_nodes(example.answer))
        return [(nodes[0], nodes[1])] if len(nodes) > 1 else []

    def _with_start(self, example: Example, answer_nodes: list[int]) -> list[int]:
        """Returns the answer's nodes, with the query's start in front if answers leave that out."""
        if self._repeats_start:
            return answer_nodes
        return [example.query.nodes[0], *answer_nodes]

    def grade(self, example: Example) -> dict[str, bool]:
        step = self.path_of(example)
        if step is None or (step[0], step[1]) not in example.graph.index:
            return dict.fromkeys(self.grades, False)
        start, goal = example.query.nodes
        # A step that must be taken back opens no path, so the goal must be in reach without the start.
        other_edges = tuple(edge for edge in example.graph.edges if start not in edge)
        without_start = Graph(other_edges, example.graph.directed)
        hops_left = without_start.distances_to(goal).get(step[1])
        return {
            "local": hops_left is not None,
            "shortest": hops_left == self.difficulty(example) - 1,
        }

    def can_be_right(self, example: Example) -> bool:
        start = example.query.nodes[0]
        for node in example.graph.successors.get(start, []):
            answer = (*self.write_nodes([start, node][self._answer_slice]), END)
            starts_alike = answer[: len(example.answer)] == example.answer
            if starts_alike and self.is_right(replace(example, answer=answer)):
                return True
        return False

    # A right answer is described as the opening of a whole path.

    def right_tokens(self, example: Example) -> list[Tokens]:
        right = self._whole_path_task.right_tokens(self._with_whole_path(example))
        return [*right[self._answer_slice], (END,)]

    def choices(self, example: Example) -> list[Choice]:
        choices = self._whole_path_task.choices(self._with_whole_path(example))
        return [*choices[self._answer_slice], Choice(frozenset([END]))]

    def evidence(self, example: Example) -> list[Evidence | None]:
        evidence = self._whole_path_task.evidence(self._with_whole_path(example))
        return [*evidence[self._answer_slice], None]

    def _with_whole_path(self, example: Example) -> Example:
        """Returns the example with its answer continued along a shortest path to the goal."""
        start, goal = example.query.nodes
        step = self.path_of(example)
        next_node = step[1] if step else start
        onward = Query(example.query.form, (next_node, goal))
        rest = self._whole_path_task.solve(example.graph, onward, random.Random(0))
        return replace(example, answer=(*self.write_nodes([start]), *rest))
