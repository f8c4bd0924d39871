"""A task in another format or vocabulary. It translates, and leaves all judging to the plain task."""

import random
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

from graphmech.config.format import FormatSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.sources import Sampler
from graphmech.graphs.subgraphs import Split
from graphmech.tasks.example import Evidence, Example, Query
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import BAR, END, Tokens

T = TypeVar("T")
MAX_UNLISTED_NODES = 500
_TAKEN_OVER = (
    *("query_forms", "symbols", "grades", "headline", "strictest", "node_names", "part_names"),
    *("answers_are_paths", "no_answer", "smallest_subgraph", "difficulty_name", "no_query_hint"),
)


class Formatted(Task):
    """Where the format lists no edges, an example's graph is empty, and the world is what counts."""

    def __init__(self, plain: Task, settings: FormatSettings) -> None:
        self._plain, self.format = plain, settings
        for name in _TAKEN_OVER:
            setattr(self, name, getattr(plain, name))
        super().__init__(plain.graphs)
        if not settings.lists_edges and not (
            self.has_world and self.world.size <= MAX_UNLISTED_NODES
        ):
            raise GraphmechError(
                "a format with no {edges} is graded against the world, so it needs one of at most "
                f"{MAX_UNLISTED_NODES} nodes; set graph.file, or choose a graph= that makes one"
            )
        self._own = {plain.vocab.keyword(word): self.vocab.keyword(word) for word in self.symbols}
        for theirs, ours in zip(plain.node_tokens, self.node_tokens, strict=True):
            self._own.update(zip(theirs, ours, strict=True))
        self._theirs = {ours: theirs for theirs, ours in self._own.items()}
        self._walks_edges = any(slot.node for slot in self.layout.step)

    @property
    def plain(self) -> Task:
        return self._plain

    def node_words(self) -> list[tuple[str, ...]]:
        return self._plain.node_words()

    def node_text(self, node: int) -> str:
        return self._plain.node_text(node)

    def _written(self, answer: Tokens) -> list[tuple[int, int | None]]:
        """A plain answer's tokens in this format, each with the place of the plain one that it decides."""
        body, width, layout = answer[:-1], self.node_width, self.layout
        written: list[tuple[int, int | None]] = []
        if not self.answers_are_paths:
            written = [(self._own[token], place) for place, token in enumerate(body)]
        starts = range(0, len(body) * self.answers_are_paths, width)
        steps: list[Sequence[int]] = (
            list(pairwise(starts)) if self._walks_edges else list(zip(starts))
        )
        for number, at in enumerate(steps):
            for _, word, node, part in layout.between_steps * bool(number) + layout.step:
                place, is_repeat = at[node] + part, self._walks_edges and number and not node
                written.append(
                    (self._own[body[place]], None if is_repeat else place)
                    if word is None
                    else (word, None)
                )
        return [*written, (self.end[0], len(body)), *((token, None) for token in self.end[1:])]

    def _read(self, answer: Tokens) -> Tokens:
        """The plain answer so far. From a token that the format does not allow, it holds a stray `|`."""
        layout, plain, at = self.layout, list[int](), 0
        while at < len(answer):
            if answer[at] == self.end[0]:
                closes = answer[at:] == self.end
                return (
                    *plain,
                    *[END] * closes,
                    *[BAR] * (answer[at:] != self.end[: len(answer) - at]),
                )
            slots = layout.between_steps * bool(at) + layout.step
            if not self.answers_are_paths:
                slots = slots[:1]
            last = plain[-self.node_width :] if at and self._walks_edges else None
            for (_, word, node, part), token in zip(slots, answer[at:], strict=False):
                theirs = self._theirs.get(token, BAR)
                if word is None and (node or last is None):
                    plain.append(theirs)
                elif token != word and not (word is None and last and theirs == last[part]):
                    return (*plain, BAR)
            at += len(slots)
        return tuple(plain)

    def _graph(self, graph: Graph) -> Graph:
        return graph if self.format.lists_edges else self.world.graph

    def as_plain(self, example: Example) -> Example:
        """Its prompt's tokens are left out, since tasks judge by the graph and the query."""
        return Example(
            self._graph(example.graph),
            example.query,
            (),
            (),
            self._read(example.answer),
            self.node_width,
        )

    def by_token(self, example: Example, of_plain: Sequence[T]) -> list[T | None]:
        places = (place for _, place in self._written(self._read(example.answer)))
        return [None if place is None else of_plain[place] for place in places]

    def own_tokens(self, plain: Sequence[int]) -> Tokens:
        return tuple(self.end[0] if token == END else self._own[token] for token in plain)

    def write_answer(self, plain: Tokens) -> Tokens:
        return tuple([token for token, _ in self._written(plain)])

    @cached_property
    def _world_queries(self) -> dict[Split, list[Query]]:
        return {
            split: self._plain.queries(self.world.graph, split)
            for split in ("train", "val", "test")
        }

    def queries(self, graph: Graph, split: Split) -> list[Query]:
        return (
            self._plain.queries(graph, split)
            if self.format.lists_edges
            else self._world_queries[split]
        )

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return self.write_answer(self._plain.solve(self._graph(graph), query, rng))

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        return self.write_answer(self._plain.guess(believed, query, rng))

    def grade(self, example: Example) -> dict[str, bool]:
        return self._plain.grade(self.as_plain(example))

    def evidence(self, example: Example) -> list[Evidence | None]:
        if not self.format.lists_edges:
            return [None] * len(example.answer)
        return self.by_token(example, self._plain.evidence(self.as_plain(example)))

    def right_tokens(self, example: Example) -> list[Tokens]:
        found = self.by_token(example, self._plain.right_tokens(self.as_plain(example)))
        return [
            self.own_tokens(right) if right else (token,)
            for right, token in zip(found, example.answer, strict=True)
        ]

    def can_be_right(self, example: Example) -> bool:
        plain = self.as_plain(example)
        if self.end[0] in example.answer:
            return self._plain.is_right(replace(plain, answer=(*plain.answer, END)))
        return self._plain.can_be_right(plain)

    def path_of(self, example: Example) -> list[int] | None:
        return self._plain.path_of(self.as_plain(example))

    def written_nodes(self, example: Example) -> list[int]:
        return self._plain.written_nodes(self.as_plain(example))

    def written_steps(self, nodes: list[int]) -> list[Edge]:
        return self._plain.written_steps(nodes)

    def evidence_names(self, query: Query) -> tuple[str, ...]:
        return self._plain.evidence_names(query)

    def difficulty(self, example: Example) -> int:
        return self._plain.difficulty(self.as_plain(example))

    def cues(self, example: Example) -> dict[str, Hashable]:
        return self._plain.cues(self.as_plain(example))

    def draw(
        self, sampler: Sampler, rng: random.Random, size: int, split: Split
    ) -> tuple[Graph, Sequence[Query] | None]:
        return self._plain.draw(sampler, rng, size, split)
