"""Shortest paths: `<START> 1 2 | 2 4 S 1 E 4 PATH 1 2 4 <END>`."""

import random
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, get_args

from graphmech.config.graph import MAX_WORLD_NODES
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.sources import GraphSource
from graphmech.graphs.subgraphs import Split
from graphmech.tasks.example import Choice, Evidence, Example, Query, StepKind
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import END, Tokens

Hops = int | Sequence[int | None] | None
Ends = Literal["any", "root_to_leaf"]
_FORM = "S {} E {} PATH"


class PathTask(Task):
    title = "Finding a shortest path"
    query_forms = (_FORM,)
    answers_are_paths = True
    no_answer = "no path exists"
    grades: tuple[str, ...] = ("local", "exist", "shortest")
    headline = "local"
    strictest = "shortest"
    node_names = ("start", "goal")
    difficulty_name = "hops"
    writes_whole_path = True

    def __init__(
        self,
        world: GraphSource,
        hops: Hops = None,
        test_hops: Hops = None,
        ends: Ends = "any",
        test_ends: Ends | None = None,
    ) -> None:
        """`hops` is `[fewest, most]`, or the most alone. The test's keys default to training's."""
        for key, value in (("ends", ends), ("test_ends", test_ends or ends)):
            if value not in get_args(Ends):
                raise GraphmechError(f"task.{key}={value} is not allowed; use any or root_to_leaf")
        self.ends = {"train": ends, "val": test_ends or ends, "test": test_ends or ends}
        super().__init__(world)
        if not self.has_world:
            self.grades = tuple(grade for grade in self.grades if grade != "exist")
        train = _hop_range("task.hops", hops)
        test = train if test_hops is None else _hop_range("task.test_hops", test_hops)
        self.hops = {"train": train, "val": test, "test": test}
        self.smallest_subgraph = max(3, train.start + 1)
        self.no_query_hint = (
            f"paths need at least {max(train.start, test.start)} hops, so change "
            "graph.density, data.max_nodes, data.edge_drop, task.hops or task.ends"
        )

    def queries(self, graph: Graph, split: Split) -> list[Query]:
        allowed, anywhere = self.hops[split], self.ends[split] == "any"
        return [
            Query(_FORM, (start, goal))
            for goal in graph.nodes
            if anywhere or not graph.successors[goal]
            for start, hops in graph.distances_to(goal).items()
            if hops in allowed and (anywhere or not graph.predecessors[start])
        ]

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return self._descend(graph, graph.distances_to(query.nodes[1]), query.nodes[0], rng)

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        # Where no query is one hop, the guesser knows that the direct edge is absent.
        start, goal = query.nodes
        detour_from = None if 1 in self.hops["test"] else start
        return self._descend(believed, believed.search_back(goal, detour_from), start, rng)

    def as_walked(self, example: Example) -> Example:
        """The example with its edges and its query in the direction in which the answer is written."""
        return example

    def _descend(
        self, graph: Graph, distances: dict[int, int], start: int, rng: random.Random
    ) -> Tokens:
        if start not in distances:
            return (END,)
        path = [start]
        while distances[path[-1]]:
            closer = closer_nodes(graph, distances, path[-1])
            path.append(rng.choice(closer) if len(closer) > 1 else closer[0])
        return (*self.write_nodes(path), END)

    def path_of(self, example: Example) -> list[int] | None:
        """The answer's nodes, if it runs from the query's first node to its last and then ends."""
        answer = example.answer
        path = self.read_nodes(answer[:-1]) if answer[-1:] == (END,) else None
        return path if path and (path[0], path[-1]) == example.query.nodes else None

    def walked(self, example: Example) -> list[Edge]:
        steps = pairwise(self.layout.written_nodes(example.answer))
        return [(v, u) if self.writes_backward else (u, v) for u, v in steps]

    def _tokens_towards(self, nodes: Iterable[int], written: Tokens) -> list[Tokens]:
        """For each token of a written name, what the nodes that start alike have in its place."""
        names = [self.layout.names[node] for node in nodes]
        return [
            tuple({name[part]: None for name in names if name[:part] == written[:part]})
            for part in range(len(written))
        ]

    def right_tokens(self, example: Example) -> list[Tokens]:
        example = self.as_walked(example)
        graph, names = example.graph, self.layout.split(example.answer[:-1])
        distances = graph.distances_to(example.query.nodes[1])
        right: list[Tokens] = [(token,) for start in names[:1] for token in start]
        for here, after in pairwise(names):
            closer = closer_nodes(graph, distances, self.layout.node_of[here])
            right += (
                self._tokens_towards(closer, after) if after[1:] else [self.write_nodes(closer)]
            )
        return [*right, (END,)]

    def choices(self, example: Example) -> list[Choice]:
        names, found = self.layout.split(example.answer[:-1]), super().choices(example)
        successors = self.as_walked(example).graph.successors
        for step, (here, after) in enumerate(pairwise(names), start=1):
            offers = self._tokens_towards(successors[self.layout.node_of[here]], after)
            for place, offered in enumerate(offers, step * len(here)):
                found[place] = Choice(found[place].right, frozenset(offered), len(names) - step)
        return found

    def grade(self, example: Example) -> dict[str, bool]:
        path = self.path_of(example)
        if path is None:
            return dict.fromkeys(self.grades, False)
        local = all(edge in example.graph.index for edge in pairwise(path))
        grades = {"local": local}
        if self.has_world:
            grades["exist"] = all(edge in self.world.graph.index for edge in pairwise(path))
        return grades | {"shortest": local and len(path) - 1 == self.difficulty(example)}

    def can_be_right(self, example: Example) -> bool:
        """A detour is no slip: it must follow listed edges, and keep the goal within reach."""
        example = self.as_walked(example)
        (start, goal), graph, names = example.query.nodes, example.graph, self.layout.names
        reachable, options = graph.distances_to(goal), [start]
        for written in self.layout.split(example.answer):
            fitting = [n for n in options if n in reachable and names[n][: len(written)] == written]
            if not fitting:
                return False
            options = graph.successors.get(fitting[0], [])
        return True

    def evidence(self, example: Example) -> list[Evidence | None]:
        return self._evidence_along(example.graph, self.path_of(example) or [])

    def _evidence_along(self, graph: Graph, path: list[int]) -> list[Evidence | None]:
        walked = [graph.index[edge] for edge in pairwise(path)]
        steps: list[Evidence | None] = [None] * len(self.layout.parts)
        for hop, edge in enumerate(walked):
            kind: StepKind = "later" if hop else "first"
            if len(graph.successors[path[hop]]) == 1:
                kind = "forced"
            evidence = Evidence(tuple(dict.fromkeys(walked[hop:])), edge, kind)
            steps += [evidence] * len(self.layout.parts)
        return [*steps, None]

    def difficulty(self, example: Example) -> int:
        start, goal = example.query.nodes
        return example.graph.distances_to(goal).get(start, 0)


def closer_nodes(graph: Graph, distances: dict[int, int], node: int) -> list[int]:
    hops = distances[node] - 1
    return [after for after in graph.successors[node] if distances.get(after) == hops]


def _hop_range(key: str, hops: Hops) -> range:
    match hops if isinstance(hops, Sequence) else [1 if hops == 1 else 2, hops]:
        case [int(fewest), None] if fewest >= 1:
            return range(fewest, MAX_WORLD_NODES)
        case [int(fewest), int(most)] if 1 <= fewest <= most:
            return range(fewest, most + 1)
    raise GraphmechError(f"{key}={hops} is no range of hops; write [fewest,most], from 1 up")
