"""The shortest-path task: `<START> 1 2 | 2 4 S 1 E 4 PATH 1 2 4 <END>`.

The prompt lists edges, and then names a start (`S`) and a goal (`E`). The answer is a path between
them. A path from the start to the goal can earn three grades:

local     Each step is an edge that the prompt lists. This is what counts as right.
exist     Each step is an edge of the world, the large graph that the prompt's was sampled from.
shortest  It is `local`, and no path in the prompt's graph is shorter.

Subclasses write the path backward (`reversed_path.py`), write only its first step (`next_step.py`),
or name each node by two tokens (`attributed.py`). The last is why this file speaks of a node's *name*,
which is a tuple of tokens, where one token would otherwise do.
"""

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
"""A setting for the length of paths: `[fewest, most]`, or the most alone. None means no limit."""
Ends = Literal["any", "root_to_leaf"]
"""Which nodes may be the start and the goal. No edge enters a root, and none leaves a leaf."""

_QUERY_FORM = "S {} E {} PATH"
_DEFAULT_MIN_HOPS = 2
"""A path of one hop only copies the query."""


class PathTask(Task):
    title = "Finding a shortest path"
    query_forms = (_QUERY_FORM,)
    node_names = ("start", "goal")
    answers_are_paths = True
    writes_whole_path = True
    """Whether an answer goes all the way to the goal, and does not stop after one step."""
    grades: tuple[str, ...] = ("local", "exist", "shortest")
    headline = "local"
    strictest = "shortest"
    difficulty_name = "hops"
    no_answer = "no path exists"

    def __init__(
        self,
        world: GraphSource,
        hops: Hops = None,
        test_hops: Hops = None,
        ends: Ends = "any",
        test_ends: Ends | None = None,
    ) -> None:
        """`test_hops` and `test_ends` hold for validation and test, and default to `hops` and `ends`."""
        test_ends = test_ends or ends
        _check_ends("task.ends", ends)
        _check_ends("task.test_ends", test_ends)
        self.ends = {"train": ends, "val": test_ends, "test": test_ends}

        super().__init__(world)
        if not self.has_world:
            self.grades = tuple(grade for grade in self.grades if grade != "exist")

        train_range = _hop_range("task.hops", hops)
        test_range = train_range if test_hops is None else _hop_range("task.test_hops", test_hops)
        self.hops = {"train": train_range, "val": test_range, "test": test_range}
        self.smallest_subgraph = max(_DEFAULT_MIN_HOPS, train_range.start) + 1
        self.no_query_hint = (
            f"paths need at least {max(train_range.start, test_range.start)} hops, so change "
            "graph.density, data.max_nodes, data.edge_drop, task.hops or task.ends"
        )

    # Asking and solving.

    def queries(self, graph: Graph, split: Split) -> list[Query]:
        allowed_hops = self.hops[split]
        root_to_leaf = self.ends[split] == "root_to_leaf"
        queries = []
        for goal in graph.nodes:
            if root_to_leaf and graph.successors[goal]:
                continue
            for start, hops in graph.distances_to(goal).items():
                if root_to_leaf and graph.predecessors[start]:
                    continue
                if hops in allowed_hops:
                    queries.append(Query(_QUERY_FORM, (start, goal)))
        return queries

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        start, goal = query.nodes
        return self._random_shortest_path(graph, graph.distances_to(goal), start, rng)

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        start, goal = query.nodes
        # If no test query is one hop long, the baseline may assume that the direct edge is absent.
        detour_from = None if 1 in self.hops["test"] else start
        distances = believed.compute_distances_to(goal, detour_from)
        return self._random_shortest_path(believed, distances, start, rng)

    def _random_shortest_path(
        self, graph: Graph, distances: dict[int, int], start: int, rng: random.Random
    ) -> Tokens:
        """Returns an answer that follows the `distances` down to the goal, or only `END` if none can."""
        if start not in distances:
            return (END,)
        path = [start]
        while distances[path[-1]] > 0:
            closer = closer_nodes(graph, distances, path[-1])
            path.append(rng.choice(closer) if len(closer) > 1 else closer[0])
        return (*self.write_nodes(path), END)

    # Judging any answer.

    def grade(self, example: Example) -> dict[str, bool]:
        path = self.path_of(example)
        if path is None:
            return dict.fromkeys(self.grades, False)
        steps = list(pairwise(path))
        grades = {"local": all(step in example.graph.index for step in steps)}
        if self.has_world:
            grades["exist"] = all(step in self.world.graph.index for step in steps)
        grades["shortest"] = grades["local"] and len(steps) == self.difficulty(example)
        return grades

    def difficulty(self, example: Example) -> int:
        """Returns the hops of a shortest path, or 0 if there is none."""
        start, goal = example.query.nodes
        return example.graph.distances_to(goal).get(start, 0)

    def path_of(self, example: Example) -> list[int] | None:
        """Returns the answer's nodes if it runs from the start to the goal and then ends, or else None."""
        if example.answer[-1:] != (END,):
            return None
        path = self.read_nodes(example.answer[:-1])
        if not path or (path[0], path[-1]) != example.query.nodes:
            return None
        return path

    def walked(self, example: Example) -> list[Edge]:
        steps = pairwise(self.layout.written_nodes(example.answer))
        if self.writes_backward:
            return [(v, u) for u, v in steps]
        return list(steps)

    def as_walked(self, example: Example) -> Example:
        """Returns the example with its edges and its query pointing the way that the answer is written.

        A subclass that writes its paths backward reverses both, so the methods that call this one
        need only think of forward paths.
        """
        return example

    def can_be_right(self, example: Example) -> bool:
        """Returns whether the answer so far follows listed edges and keeps the goal within reach.

        It may take a detour, since a right path need not be a shortest one.
        """
        example = self.as_walked(example)
        start, goal = example.query.nodes
        distances = example.graph.distances_to(goal)
        candidates = [start]
        for name in self.layout.split(example.answer):
            # The last name may be unfinished, so names are compared as far as they are written.
            matching = [
                node
                for node in candidates
                if node in distances and self.layout.names[node][: len(name)] == name
            ]
            if not matching:
                return False
            candidates = example.graph.successors.get(matching[0], [])
        return True

    # Describing a right answer.

    def right_tokens(self, example: Example) -> list[Tokens]:
        """Returns, for each token of the answer, all the tokens that would keep to a shortest path.

        If both `1 2 4 <END>` and `1 3 4 <END>` are shortest, that is `(1,), (2, 3), (4,), (<END>,)`.
        """
        example = self.as_walked(example)
        _, goal = example.query.nodes
        distances = example.graph.distances_to(goal)
        names = self.layout.split(example.answer[:-1])
        if not names:
            return [(END,)]

        right: list[Tokens] = [(token,) for token in names[0]]  # these copy the start
        for name, next_name in pairwise(names):
            closer = closer_nodes(example.graph, distances, self.layout.node_of[name])
            if len(next_name) == 1:  # the usual case, which training needs to be fast
                right.append(self.write_nodes(closer))
            else:
                right += self._options_along_name(next_name, closer)
        return [*right, (END,)]

    def choices(self, example: Example) -> list[Choice]:
        choices = super().choices(example)
        successors = self.as_walked(example).graph.successors
        names = self.layout.split(example.answer[:-1])
        for step, (name, next_name) in enumerate(pairwise(names), start=1):
            neighbours = successors[self.layout.node_of[name]]
            edges_left = len(names) - step
            for part, offered in enumerate(self._options_along_name(next_name, neighbours)):
                index = step * len(name) + part
                choices[index] = Choice(choices[index].right, frozenset(offered), edges_left)
        return choices

    def _options_along_name(self, name: Tokens, candidates: Iterable[int]) -> list[Tokens]:
        """Returns, for each token of `name`, the tokens in its place that lead on to some candidate node.

        With the candidates `1 A`, `1 B` and `2 C`, the name `1 B` gives `(1, 2), (A, B)`. Once the 1
        is written, C is no longer an option.
        """
        candidate_names = [self.layout.names[node] for node in candidates]
        options = []
        for part in range(len(name)):
            tokens = [other[part] for other in candidate_names if other[:part] == name[:part]]
            options.append(tuple(dict.fromkeys(tokens)))
        return options

    def evidence(self, example: Example) -> list[Evidence | None]:
        return self._evidence_along(example.graph, self.path_of(example) or [])

    def _evidence_along(self, graph: Graph, path: list[int]) -> list[Evidence | None]:
        """Returns the evidence for each token of a path. A step rests on its edge and all later ones."""
        tokens_per_node = len(self.layout.parts)
        edge_indices = [graph.index[edge] for edge in pairwise(path)]
        evidence: list[Evidence | None] = [None] * tokens_per_node  # the start is only copied
        for hop, edge_index in enumerate(edge_indices):
            edges_ahead = tuple(dict.fromkeys(edge_indices[hop:]))
            step = Evidence(edges_ahead, needed=edge_index, kind=_step_kind(graph, path, hop))
            evidence += [step] * tokens_per_node
        return [*evidence, None]  # `END` needs no edge either


def closer_nodes(graph: Graph, distances: dict[int, int], node: int) -> list[int]:
    """Returns the node's successors that are one hop nearer to the goal of `distances`."""
    hops = distances[node] - 1
    return [successor for successor in graph.successors[node] if distances.get(successor) == hops]


def _step_kind(graph: Graph, path: list[int], hop: int) -> StepKind:
    if len(graph.successors[path[hop]]) == 1:
        return "forced"
    return "first" if hop == 0 else "later"


def _check_ends(key: str, ends: Ends) -> None:
    if ends not in get_args(Ends):
        raise GraphmechError(f"{key}={ends} is not allowed; use any or root_to_leaf")


def _hop_range(key: str, hops: Hops) -> range:
    """Returns the path lengths that a setting allows: 3 to 5 for `[3, 5]`, and 2 to 5 for `5`."""
    bounds: Sequence[int | None]
    if isinstance(hops, Sequence):
        bounds = hops
    elif hops == 1:
        bounds = [1, hops]
    else:
        bounds = [_DEFAULT_MIN_HOPS, hops]

    match bounds:
        case [int(fewest), None] if fewest >= 1:
            return range(fewest, MAX_WORLD_NODES)
        case [int(fewest), int(most)] if 1 <= fewest <= most:
            return range(fewest, most + 1)
    raise GraphmechError(f"{key}={hops} is no range of hops; write [fewest,most], from 1 up")
