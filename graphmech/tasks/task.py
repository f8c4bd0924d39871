"""The contract that every task keeps. Metrics and figures know tasks only through it."""

import random
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import TypeVar

from graphmech.config.format import FormatSettings
from graphmech.config.settings import MAX_PROMPT_TOKENS
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.sources import GraphSource, Sampler
from graphmech.graphs.subgraphs import Split
from graphmech.graphs.world import World
from graphmech.tasks.example import EdgeSpan, Evidence, Example, Query, Role
from graphmech.tasks.layout import Layout
from graphmech.tasks.templates import read_templates
from graphmech.tasks.vocab import END, SPECIALS, Tokens, Vocab

T = TypeVar("T")
_SOLVES = 64
_MAX_ANSWER_NODES = 24


class Task(ABC):
    """A subclass names its query forms and grades, and writes the four abstract methods."""

    query_forms: tuple[str, ...]
    """Keywords and `{}` for each node. A form starts with a keyword."""
    symbols: tuple[str, ...] = ()
    """Keywords that only answers use."""
    grades: tuple[str, ...] = ("exact",)
    """The keys of `grade`'s result."""
    headline = "exact"
    """The grade that is reported as `accuracy/task`."""
    strictest = "exact"
    """The grade that only a best answer earns."""
    node_names: tuple[str, ...] = ()
    """What feature labels call the query's nodes, such as `("start", "goal")`."""
    part_names: tuple[str, ...] = ()
    """What programs call the words of a node's name, if it has several, such as `("id", "letter")`."""
    answers_are_paths = False
    """Then `path_of` reads them, and the model is also asked for paths with no edge list."""
    no_answer = "no right answer exists"
    smallest_subgraph = 2
    difficulty_name = "tokens"
    format = FormatSettings()
    most_tokens = MAX_PROMPT_TOKENS
    no_query_hint = "raise graph.density or data.max_nodes, or lower data.edge_drop"

    def __init__(self, world: GraphSource) -> None:
        self.graphs = world
        words = self.node_words()
        parts = read_templates(
            self.format, self.query_forms, self.node_names, self.answers_are_paths
        )
        keywords = [*SPECIALS * (self.format.vocabulary is None), *parts.keywords, *self.symbols]
        labels = [word for column in zip(*words, strict=True) for word in column]
        self.vocab = Vocab(keywords, labels, self.format.vocabulary)
        self.node_tokens = [tuple(map(self.vocab.label, node)) for node in words]
        self.node_width = len(words[0])
        self.node_of = {tokens: node for node, tokens in enumerate(self.node_tokens)}
        if len(self.node_of) < world.size:
            twin = next(w for n, w in enumerate(words) if self.node_of[self.node_tokens[n]] != n)
            raise GraphmechError(
                f"several nodes are named {' '.join(twin)!r}; "
                "set graph.label to an attribute that tells them apart"
            )
        layout = self.layout = Layout(parts, self.vocab, self.node_tokens, self.format.lists_edges)
        self.end = layout.end
        """What closes every answer."""
        self.answer_keywords = {slot.keyword for slot in layout.step + layout.between_steps}
        self.answer_keywords |= set(map(self.vocab.keyword, self.symbols))

    @property
    def has_world(self) -> bool:
        return isinstance(self.graphs, World)

    @cached_property
    def world(self) -> World:
        if not isinstance(self.graphs, World):
            raise GraphmechError(
                f"{type(self).__name__} needs one world behind its examples, and fresh graphs have "
                "none; choose another graph="
            )
        return self.graphs

    @abstractmethod
    def queries(self, graph: Graph, split: Split) -> list[Query]:
        """Every question that may be asked about `graph`."""

    @abstractmethod
    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        """One right answer, ending with `END`."""

    @abstractmethod
    def grade(self, example: Example) -> dict[str, bool]:
        """Judge the example's answer, which may be any tokens at all."""

    @abstractmethod
    def evidence(self, example: Example) -> list[Evidence | None]:
        """For each token of a right answer, the edges behind it; None where it rests on none."""

    def node_words(self) -> list[tuple[str, ...]]:
        """The words that name each node: as many for one as for any other."""
        return [(label,) for label in self.graphs.labels]

    def right_tokens(self, example: Example) -> list[Tokens]:
        """For each token of `solve`'s answer, all that would be right in its place."""
        return [(token,) for token in example.answer]

    def path_of(self, example: Example) -> list[int] | None:
        """The answer's nodes, if it runs from the query's first node to its last and then ends."""
        answer = example.answer
        path = self.read_nodes(answer[:-1]) if answer[-1:] == (END,) else None
        return path if path and (path[0], path[-1]) == example.query.nodes else None

    def written_steps(self, nodes: list[int]) -> list[Edge]:
        """The edges that an answer claims by writing these nodes."""
        return list(pairwise(nodes))

    def can_be_right(self, example: Example) -> bool:
        """Whether some right answer starts as the example's does."""
        rng, so_far = random.Random(0), example.answer
        drawn = (self.solve(example.graph, example.query, rng) for _ in range(_SOLVES))
        return any(answer[: len(so_far)] == so_far for answer in drawn)

    def is_right(self, example: Example) -> bool:
        return self.grade(example)[self.headline]

    def solved(self, example: Example, rng: random.Random) -> Example:
        return replace(example, answer=self.solve(example.graph, example.query, rng))

    def answer_limit(self, reference: Example) -> int:
        """The most tokens that the model may write before it is cut off."""
        usual = _MAX_ANSWER_NODES * len(self.layout.step + self.layout.between_steps) + len(
            self.end
        )
        return min(
            max(usual, 2 * len(reference.answer)), self.most_tokens + 1 - len(reference.prompt)
        )

    def has_answer(self, example: Example) -> bool:
        return self.is_right(self.solved(example, random.Random(0)))

    def first_slip(self, example: Example) -> int | None:
        """The place of the token that made the answer wrong. None if it is right, or if none can be."""
        if self.is_right(example) or not self.has_answer(example):
            return None
        starts = (
            replace(example, answer=example.answer[:n]) for n in range(1, len(example.answer))
        )
        return sum(1 for _ in takewhile(self.can_be_right, starts))

    def evidence_names(self, query: Query) -> tuple[str, ...]:
        """What to call each place in the evidence, if the places mean the same in every example."""
        return ()

    def difficulty(self, example: Example) -> int:
        """A size by which accuracy is broken down; see `difficulty_name`."""
        return len(example.answer) - 1

    def draw(
        self, sampler: Sampler, rng: random.Random, size: int, split: Split
    ) -> tuple[Graph, Sequence[Query] | None]:
        """A subgraph, and the queries for it if it was made for particular ones."""
        return sampler.sample(rng, size), None

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        """The audit's answer from a graph that may hold more edges than the prompt does."""
        return self.solve(believed, query, rng)

    @cached_property
    def joined_names(self) -> dict[str, Tokens]:
        """Nodes' names as one word, such as `1B`."""
        return dict(zip(map("".join, self.node_words()), self.node_tokens, strict=True))

    def cues(self, example: Example) -> dict[str, Hashable]:
        """Surface facts that should not give the answer away. The audit says how far each does."""
        return {}

    def write_nodes(self, nodes: Iterable[int]) -> Tokens:
        return tuple([token for node in nodes for token in self.node_tokens[node]])

    def read_nodes(self, tokens: Tokens) -> list[int] | None:
        """The nodes that `tokens` name, or None if they are anything else."""
        width = self.node_width
        try:
            return [self.node_of[tokens[at : at + width]] for at in range(0, len(tokens), width)]
        except KeyError:
            return None

    def node_text(self, node: int) -> str:
        """A node's name in figures."""
        return self.graphs.labels[node]

    def query_node_names(self, query: Query) -> Sequence[str]:
        return self.node_names or [f"query node {n + 1}" for n in range(len(query.nodes))]

    @property
    def plain(self) -> "Task":
        """The same task in the default format. The next four methods translate from and to it."""
        return self

    def as_plain(self, example: Example) -> Example:
        return example

    def by_token(self, example: Example, of_plain: Sequence[T]) -> list[T | None]:
        """For each token of a right answer, the entry of the plain token that it decides."""
        return list(of_plain)

    def own_tokens(self, plain: Sequence[int]) -> Tokens:
        return tuple(plain)

    def write_answer(self, plain: Tokens) -> Tokens:
        return plain

    def write_listing(self, graph: Graph) -> Tokens:
        """Empty where the query comes first, so that prompts about one graph have no common start."""
        if not self.layout.shares_listing:
            return ()
        opening = self.layout.write(self.layout.before[self.query_forms[0]], ())
        return opening + self.layout.write_edges(graph.edges)

    def truncated(self, listing: Tokens, rng: random.Random) -> Tokens:
        """The edge list without a random number of its first tokens."""
        kept = len(self.layout.before[self.query_forms[0]])
        return listing[:kept] + listing[kept + rng.randrange(len(listing) - kept + 1) :]

    def edge_opening(self, source: int) -> Tokens | None:
        """A prompt up to where the target of its first edge would stand, if prompts open like that."""
        layout, kinds = self.layout, [slot.kind for slot in self.layout.edge]
        if not (
            layout.shares_listing
            and layout.lists_edges
            and kinds.index("source") < kinds.index("target")
        ):
            return None
        return layout.write(
            layout.before[self.query_forms[0]] + layout.edge[: kinds.index("target")], [source]
        )

    def check_fits(self, tokens: Tokens) -> None:
        if len(tokens) > self.most_tokens:
            raise GraphmechError(
                f"the prompt has {len(tokens):,} tokens and the limit is {self.most_tokens:,}, which is "
                "the model's positions; list fewer edges (data.max_nodes, data.edge_drop)"
            )

    def example(
        self, graph: Graph, query: Query, answer: Tokens = (), listing: Tokens | None = None
    ) -> Example:
        layout, listing = self.layout, listing or self.write_listing(graph)
        question = layout.write(layout.after[query.form], query.nodes)
        if not layout.shares_listing:
            opening = layout.write(layout.before[query.form], query.nodes)
            question = opening + layout.write_edges(graph.edges) + question
        self.check_fits(listing + question)
        return Example(graph, query, listing, question, answer, self.node_width)

    def question_text(self, example: Example) -> str:
        """The query and the answer so far, without the edge list."""
        roles = zip(example.tokens, self.roles(example), strict=True)
        return self.vocab.decode(
            one for one, role in roles if role.edge is None and role.kind != "start"
        )

    def written_nodes(self, example: Example) -> list[int]:
        """Every whole node of the example's answer so far."""
        nodes = (role.node for role in self._answer_roles(example.answer))
        return [node for node in nodes if node is not None][:: self.node_width]

    def current_node(self, example: Example) -> int | None:
        return next(reversed(self.written_nodes(example)), None)

    def spans(self, example: Example) -> list[EdgeSpan]:
        """One for each listed edge."""
        spans = [EdgeSpan([], [], []) for _ in example.graph.edges]
        for position, (kind, edge, _) in enumerate(self.roles(example)):
            if edge is not None:
                spans[edge].whole.append(position)
                if kind in ("source", "target"):
                    getattr(spans[edge], kind).append(position)
        if spans and self.layout.between_edges and len(self.layout.after[example.query.form]) > 1:
            spans[-1].whole.append(spans[-1].whole[-1] + 1)
        return spans

    def edges_at(self, example: Example) -> list[int | None]:
        """For each token, the listed edge to whose span it belongs."""
        edges = {at: edge for edge, span in enumerate(self.spans(example)) for at in span.whole}
        return [edges.get(position) for position in range(len(example.tokens))]

    def roles(self, example: Example) -> list[Role]:
        """One role for each of the example's tokens."""
        return self.layout.roles(example.graph.edges, example.query) + self._answer_roles(
            example.answer
        )

    def _answer_roles(self, rest: Tokens) -> list[Role]:
        roles: list[Role] = []
        while rest:
            node = self.node_of.get(rest[: self.node_width])
            count = 1 if node is None else self.node_width
            roles += [Role("end") if rest[0] in self.end else Role("answer", node=node)] * count
            rest = rest[count:]
        return roles
