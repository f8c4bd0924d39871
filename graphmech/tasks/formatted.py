"""A task in another format or vocabulary. It translates answers, and leaves all judging to the plain task."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from graphmech.config.format import FormatSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.sources import Sampler
from graphmech.graphs.subgraphs import Split
from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.roots import roots_above
from graphmech.tasks.task import Task
from graphmech.tasks.templates import Terms
from graphmech.tasks.vocab import BAR, END, Tokens

T = TypeVar("T")
MAX_UNLISTED_NODES = 500
_FREE_OF_TOKENS = (
    "grades headline strictest writes_backward no_answer smallest_subgraph difficulty_name "
    "no_query_hint node_words node_text evidence_names"
)


def _of_plain(method: str) -> Any:
    """For a method that takes an example, and gives no tokens."""
    return lambda task, example: getattr(task.plain, method)(task.as_plain(example))


class Formatted(Task):
    """With `format=edge_steps`, the plain answer `4 7 2 <END>` is written `4 7 ; 7 2 <END>`.

    Where the format lists no edges, an example's graph is empty, and the world is what counts.
    """

    grade, difficulty, cues, walked = map(_of_plain, ("grade", "difficulty", "cues", "walked"))

    def __init__(self, plain: Task, settings: FormatSettings, **terms: Any) -> None:
        for name in (*Terms._fields, *_FREE_OF_TOKENS.split()):
            setattr(self, name, terms.get(name, getattr(plain, name)))
        self.format = settings
        super().__init__(plain.graphs)
        if not (settings.lists_edges or (self.has_world and self.world.size <= MAX_UNLISTED_NODES)):
            raise GraphmechError(
                "a format with no {edges} is graded against the world, so it needs one of at most "
                f"{MAX_UNLISTED_NODES} nodes; set graph.file, or choose a graph= that makes one"
            )
        if self.layout.starts_at_root:
            if not self.graphs.directed:
                raise GraphmechError(
                    "a format with no {start} starts each path at a root, and an undirected graph "
                    "has none; put {start} in format.prompt, or set graph.directed=true"
                )
            self.no_query_hint = (
                "the format names no start, so one root must lead to each goal; use "
                f"graph=fresh_tree. Also, {plain.no_query_hint}"
            )
        self._own = {plain.vocab.keyword(word): self.vocab.keyword(word) for word in plain.symbols}
        for theirs, ours in zip(plain.layout.names, self.layout.names, strict=True):
            self._own.update(zip(theirs, ours, strict=True))
        self._theirs = {ours: theirs for theirs, ours in self._own.items()}
        if self.layout.end:
            self._own[END] = self.layout.end[0]
        per_step = self.layout.step + self.layout.between_steps
        self._steps_are_bare = len(per_step) == len(self.layout.parts)
        self.plain, self._world_queries = plain, cache(plain.queries)

    def _written(self, answer: Tokens) -> list[tuple[int, int | None]]:
        """A plain answer's tokens in this format, each with the place of the plain one that it decides."""
        body, layout = answer[:-1], self.layout
        ending: list[tuple[int, int | None]] = [(token, len(body)) for token in layout.end[:1]]
        ending += [(token, None) for token in layout.end[1:]]
        if self._steps_are_bare:
            return [*((self._own[token], place) for place, token in enumerate(body)), *ending]
        nodes, written = layout.split(tuple(range(len(body)))), list[tuple[int, int | None]]()
        for number, step in enumerate(pairwise(nodes) if layout.steps_are_edges else zip(nodes)):
            for _, word, node, part in layout.between_steps * bool(number) + layout.step:
                place, is_repeat = step[node][part], layout.steps_are_edges and number and not node
                own = self._own[body[place]], None if is_repeat else place
                written.append(own if word is None else (word, None))
        return [*written, *ending]

    def _read(self, answer: Tokens) -> Tokens:
        """The plain answer so far. From a token that the format does not allow, it holds a stray `|`."""
        layout, end, plain, at = self.layout, self.layout.end, list[int](), 0
        while at < len(answer):
            if answer[at] in end[:1]:
                strays = answer[at:] != end[: len(answer) - at]
                return (*plain, *[END] * (answer[at:] == end), *[BAR] * strays)
            slots = layout.between_steps * bool(at) + layout.step
            slots = slots[:1] if self._steps_are_bare else slots
            last = plain[-len(layout.parts) :] if at and layout.steps_are_edges else None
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

    def _by_token(
        self, example: Example, method: Callable[[Example], Sequence[T]]
    ) -> list[T | None]:
        """For each token of a right answer, what the method gives for the plain token that it decides."""
        found = method(plain := self.as_plain(example))
        return [None if place is None else found[place] for _, place in self._written(plain.answer)]

    def _own_tokens(self, plain: Iterable[int]) -> Tokens:
        return tuple([self._own[token] for token in plain])

    def as_plain(self, example: Example) -> Example:
        """Its prompt's tokens are left out, since tasks judge by the graph and the query."""
        plain = Example(
            self._graph(example.graph), example.query, (), (), self._read(example.answer)
        )
        return plain if self.layout.end else self._ended(plain)

    def _ended(self, plain: Example) -> Example:
        """In a format with no end token, an answer ends as soon as it earns a grade."""
        for length in range(1, len(plain.answer) + 1):
            ended = replace(plain, answer=(*plain.answer[:length], END))
            if any(self.plain.grade(ended).values()):
                return ended
        return plain

    def write_answer(self, plain: Tokens) -> Tokens:
        return tuple([token for token, _ in self._written(plain)])

    def queries(self, graph: Graph, split: Split) -> list[Query]:
        of_graph = self.plain.queries if self.format.lists_edges else self._world_queries
        return self._writable(graph, of_graph(self._graph(graph), split))

    def draw(
        self, sampler: Sampler, rng: random.Random, size: int, split: Split
    ) -> tuple[Graph, Sequence[Query] | None]:
        graph, queries = self.plain.draw(sampler, rng, size, split)
        return graph, None if queries is None else self._writable(graph, list(queries))

    def _writable(self, graph: Graph, queries: list[Query]) -> list[Query]:
        """A prompt that names only its goal can ask only for the path from the root above that."""
        if not self.layout.starts_at_root:
            return queries
        return [
            query for query in queries if roots_above(graph, query.nodes[1]) == [query.nodes[0]]
        ]

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return self.write_answer(self.plain.solve(self._graph(graph), query, rng))

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        return self.write_answer(self.plain.guess(believed, query, rng))

    def evidence(self, example: Example) -> list[Evidence | None]:
        if not self.format.lists_edges:
            return [None] * len(example.answer)
        return self._by_token(example, self.plain.evidence)

    def right_tokens(self, example: Example) -> list[Tokens]:
        found = zip(self._by_token(example, self.plain.right_tokens), example.answer, strict=True)
        return [self._own_tokens(right) if right else (token,) for right, token in found]

    def choices(self, example: Example) -> list[Choice]:
        def own(plain: Choice) -> Choice:
            right, offered = (frozenset(self._own_tokens(tokens)) for tokens in plain[:2])
            return Choice(right, offered, plain.edges_left)

        found = zip(self._by_token(example, self.plain.choices), example.answer, strict=True)
        return [own(plain) if plain else Choice(frozenset([token])) for plain, token in found]

    def can_be_right(self, example: Example) -> bool:
        plain = self.as_plain(example)
        if not self.layout.end and END in plain.answer:
            return self.plain.is_right(plain)
        if self.layout.end and self.layout.end[0] in example.answer:
            return self.plain.is_right(replace(plain, answer=(*plain.answer, END)))
        return self.plain.can_be_right(plain)
