"""The contract of a task: what is asked, and what is right. Its `layout` writes that as tokens."""

import random
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from graphmech.config.format import FormatSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.sources import GraphSource, Sampler
from graphmech.graphs.subgraphs import Split
from graphmech.graphs.world import World
from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.layout import Layout
from graphmech.tasks.templates import Terms
from graphmech.tasks.vocab import Tokens

_SOLVES = 64


class Task(ABC):
    """A subclass names its query forms and grades, and writes the four abstract methods."""

    title = ""
    """What a report calls it, if not by the name of its class."""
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
    scratchpad_end = ""
    """The symbol before which an answer is a scratchpad, if it has one."""
    notes_are_free = False
    """Whether no scratchpad is better than another, so that a model is studied on its own."""
    writes_backward = False
    """Whether a path is written against its edges."""
    no_answer = "no right answer exists"
    smallest_subgraph = 2
    difficulty_name = "tokens"
    format = FormatSettings()
    no_query_hint = "raise graph.density or data.max_nodes, or lower data.edge_drop"

    def __init__(self, world: GraphSource) -> None:
        terms = Terms._make(getattr(self, name) for name in Terms._fields)
        self.graphs = world
        self.plain: Task = self
        """The same task in the default format."""
        self.layout = layout = Layout(self.format, terms, self.node_words())
        self.vocab, self.example = layout.vocab, layout.example
        self.write_nodes, self.read_nodes = layout.write_nodes, layout.read_nodes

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

    def demonstration(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        """Returns the answer that training shows. That is a right one, unless a subclass says otherwise."""
        return self.solve(graph, query, rng)

    def soft_targets(self, example: Example) -> list[Tokens]:
        """For each token of a demonstration, all that training would show as well in its place."""
        return self.right_tokens(example)

    def with_notes_of(self, answered: Example, reference: Example) -> Example | None:
        """Returns a right answer that opens with another answer's scratchpad, if the task has one."""
        return reference

    def choices(self, example: Example) -> list[Choice]:
        """For each token of a right answer. A task that walks edges also says what those offer."""
        return [Choice(frozenset(right)) for right in self.right_tokens(example)]

    def walked(self, example: Example) -> list[Edge]:
        """The edges that the answer claims, if it is a path, whether or not the prompt lists them."""
        return []

    def completions(self, example: Example, draws: int) -> Iterator[Tokens]:
        """Answers that start as the example's does. A task need not list them, so they are drawn."""
        rng, so_far = random.Random(0), example.answer
        drawn = (self.solve(example.graph, example.query, rng) for _ in range(draws))
        return (answer for answer in drawn if answer[: len(so_far)] == so_far)

    def can_be_right(self, example: Example) -> bool:
        """Whether some right answer starts as the example's does."""
        return any(self.completions(example, _SOLVES))

    def is_right(self, example: Example) -> bool:
        return self.grade(example)[self.headline]

    def solved(self, example: Example, rng: random.Random) -> Example:
        return replace(example, answer=self.solve(example.graph, example.query, rng))

    def has_answer(self, example: Example) -> bool:
        return self.is_right(self.solved(example, random.Random(0)))

    def first_slip(self, example: Example) -> int | None:
        """The place of the token that made the answer wrong. None if it is right, or if none can be."""
        if self.is_right(example) or not self.has_answer(example):
            return None
        places = range(1, len(example.answer))
        starts = (replace(example, answer=example.answer[:n]) for n in places)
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
        graph = sampler.sample(rng, size)
        return graph, [Query(self.query_forms[0], pair) for pair in graph.asked] or None

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        """The audit's answer from a graph that may hold more edges than the prompt does."""
        return self.solve(believed, query, rng)

    def cues(self, example: Example) -> dict[str, Hashable]:
        """Surface facts that should not give the answer away. The audit says how far each does."""
        return {}

    def node_text(self, node: int) -> str:
        """A node's name in figures."""
        return self.graphs.labels[node]

    def as_plain(self, example: Example) -> Example:
        """As `plain` judges it."""
        return example

    def write_answer(self, plain: Tokens) -> Tokens:
        """An answer of `plain`, in this task's format."""
        return plain
