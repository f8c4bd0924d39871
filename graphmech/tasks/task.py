"""The base class of every task. A task says what may be asked about a graph, and which answers are right.

To write one, set `query_forms` and implement the four abstract methods: `queries`, `solve`, `grade`
and `evidence`. Everything else has a default. `path.py` is a full example, and `docs/new-task.md`
has a short one.

A task writes only its answers. The prompt is written by its `layout`.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from graphmech.config.format import FormatSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.sources import GraphSource, Sampler
from graphmech.graphs.subgraphs import Split
from graphmech.graphs.world import World
from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.layout import Layout
from graphmech.tasks.templates import TaskSyntax
from graphmech.tasks.vocab import Tokens

_SAMPLED_SOLUTIONS = 64
"""How many right answers `can_be_right` samples, in search of one that starts in a given way."""


class Task(ABC):
    """A kind of question about graphs, with the means to answer it and to grade any answer."""

    # How questions and answers are written.

    query_forms: tuple[str, ...]
    """The templates of the questions, such as `"S {} E {} PATH"`. Each starts with a keyword."""
    symbols: tuple[str, ...] = ()
    """Keywords that only answers use, such as `("YES", "NO")`."""
    node_names: tuple[str, ...] = ()
    """What feature labels call the query's nodes, such as `("start", "goal")`."""
    part_names: tuple[str, ...] = ()
    """What programs call the words of a node's name, if it has several, such as `("id", "letter")`."""
    answers_are_paths = False
    writes_backward = False
    """Whether a path is written from the goal to the start, against the direction of its edges."""
    scratchpad_end = ""
    """The symbol that ends the scratchpad, if answers open with one."""
    notes_are_free = False
    """Whether any scratchpad is as good as another. A model is then studied on those that it writes."""
    format = FormatSettings()

    # How answers are graded. A grade is a yes-or-no metric of one answer.

    grades: tuple[str, ...] = ("exact",)
    """The keys of `grade`'s result."""
    headline = "exact"
    """The main grade. An answer that earns it counts as right, and it is reported as `accuracy/task`."""
    strictest = "exact"
    """The grade that only a best answer earns."""

    # How graphs are sampled.

    smallest_subgraph = 2
    """The fewest nodes that a graph needs to have a query."""

    # Wording for reports and errors.

    title = ""
    """What a report calls the task, if not by the name of its class."""
    difficulty_name = "tokens"
    """What `difficulty` counts."""
    no_answer = "no right answer exists"
    """What is said of a query that cannot be answered."""
    no_query_hint = "raise graph.density or data.max_nodes, or lower data.edge_drop"
    """The advice that a user gets if no sampled graph has a query."""

    def __init__(self, world: GraphSource) -> None:
        """`world` is where the graphs come from: one large fixed graph, or a generator of fresh ones."""
        self.graphs = world
        syntax = TaskSyntax(
            query_forms=self.query_forms,
            symbols=self.symbols,
            node_names=self.node_names,
            part_names=self.part_names,
            answers_are_paths=self.answers_are_paths,
            scratchpad_end=self.scratchpad_end,
        )
        self.layout = Layout(self.format, syntax, self.node_words())

        # Shorthands for what tasks and their callers need most from the layout.
        self.vocab = self.layout.vocab
        self.example = self.layout.example
        self.write_nodes = self.layout.write_nodes
        self.read_nodes = self.layout.read_nodes

    @property
    def has_world(self) -> bool:
        """Whether all examples are subgraphs of one fixed graph, and not fresh graphs."""
        return isinstance(self.graphs, World)

    @cached_property
    def world(self) -> World:
        if not isinstance(self.graphs, World):
            raise GraphmechError(
                f"{type(self).__name__} needs one world behind its examples, and fresh graphs have "
                "none; choose another graph="
            )
        return self.graphs

    # What every task implements.

    @abstractmethod
    def queries(self, graph: Graph, split: Split) -> list[Query]:
        """Returns every question that may be asked about `graph`."""

    @abstractmethod
    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        """Returns one right answer, ending with `END`. It is also called where no answer exists."""

    @abstractmethod
    def grade(self, example: Example) -> dict[str, bool]:
        """Returns whether the example's answer earns each grade. The answer may be any tokens at all."""

    @abstractmethod
    def evidence(self, example: Example) -> list[Evidence | None]:
        """Returns the edges behind each token of a right answer, or None for a token that needs none."""

    # Naming nodes.

    def node_words(self) -> list[tuple[str, ...]]:
        """Returns the words that name each node in a prompt. All names must be equally long."""
        return [(label,) for label in self.graphs.labels]

    def node_text(self, node: int) -> str:
        """Returns a node's name as figures and messages show it."""
        return self.graphs.labels[node]

    # Making training data.

    def draw(
        self, sampler: Sampler, rng: random.Random, size: int, split: Split
    ) -> tuple[Graph, Sequence[Query] | None]:
        """Returns a sampled graph, and the queries that it was made for, or None if any query will do."""
        graph = sampler.sample(rng, size)
        if not graph.asked:
            return graph, None
        return graph, [Query(self.query_forms[0], pair) for pair in graph.asked]

    def demonstration(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        """Returns the answer that training shows. Only a scratchpad may make that a wrong one."""
        return self.solve(graph, query, rng)

    def soft_targets(self, example: Example) -> list[Tokens]:
        """Returns, for each token of a demonstration, the tokens that share the training target there."""
        return self.right_tokens(example)

    # Describing a right answer.

    def right_tokens(self, example: Example) -> list[Tokens]:
        """Returns, for each token of a right answer, all the tokens that would be right in its place."""
        return [(token,) for token in example.answer]

    def choices(self, example: Example) -> list[Choice]:
        """Returns the choice that is made at each token of a right answer.

        By default that holds only the right tokens. A task that walks edges adds the alternatives.
        """
        return [Choice(frozenset(right)) for right in self.right_tokens(example)]

    def evidence_names(self, query: Query) -> tuple[str, ...]:
        """Returns a name for each of `Evidence.edges`, if they mean the same in every example."""
        return ()

    def difficulty(self, example: Example) -> int:
        """Returns the size by which accuracy is broken down, in the unit of `difficulty_name`."""
        return len(example.answer) - 1

    # Judging any answer.

    def is_right(self, example: Example) -> bool:
        return self.grade(example)[self.headline]

    def solved(self, example: Example, rng: random.Random) -> Example:
        """Returns the example with `solve`'s answer in place of its own."""
        return replace(example, answer=self.solve(example.graph, example.query, rng))

    def has_answer(self, example: Example) -> bool:
        """Returns whether the example's query has a right answer at all."""
        return self.is_right(self.solved(example, random.Random(0)))

    def completions(self, example: Example, draws: int) -> Iterator[Tokens]:
        """Yields those of `draws` sampled solutions that start with the example's partial answer.

        They are sampled because a task need not be able to list all its right answers.
        """
        rng = random.Random(0)
        prefix = example.answer
        for _ in range(draws):
            answer = self.solve(example.graph, example.query, rng)
            if answer[: len(prefix)] == prefix:
                yield answer

    def can_be_right(self, example: Example) -> bool:
        """Returns whether some right answer starts with the example's partial answer."""
        return any(self.completions(example, _SAMPLED_SOLUTIONS))

    def first_slip(self, example: Example) -> int | None:
        """Returns the index of the first token after which the answer could no longer become right.

        Returns None if the answer is right, or if the query has no right answer.
        """
        if self.is_right(example) or not self.has_answer(example):
            return None
        last = max(len(example.answer) - 1, 0)
        for index in range(last):
            if not self.can_be_right(replace(example, answer=example.answer[: index + 1])):
                return index
        return last

    def walked(self, example: Example) -> list[Edge]:
        """Returns the edges that a path answer steps along, whether or not the prompt lists them."""
        return []

    # Looking for shortcuts in the data. See `audit.py`.

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        """Returns the answer of a baseline that cannot read the prompt's edges, and assumes `believed`."""
        return self.solve(believed, query, rng)

    def cues(self, example: Example) -> dict[str, Hashable]:
        """Returns surface features, by name, that ought not to give the answer away."""
        return {}

    # Other formats. Only `formatted.py` and `scratchpad.py` override these.

    @cached_property
    def plain(self) -> "Task":
        """The same task in the default format, and with no scratchpad."""
        return self

    def as_plain(self, example: Example) -> Example:
        """Returns the example with its answer in the tokens of the `plain` task."""
        return example

    def write_answer(self, plain: Tokens) -> Tokens:
        """Returns an answer of the `plain` task in this task's format."""
        return plain

    def with_notes_of(self, answered: Example, reference: Example) -> Example | None:
        """Returns `reference` with the scratchpad of `answered`, if the task has scratchpads."""
        return reference
