"""Wraps a task so that it is written in another format, or with an imported model's vocabulary.

The wrapped task is called the *plain* task, and uses the default format. It does all the solving and
grading, and the wrapper only translates answers to and from its tokens. With `format=edge_steps`:

    plain answer       4 7 2 <END>
    formatted answer   4 7 ; 7 2 <END>

`_from_plain` and `_to_plain` are the two translations, and the other methods are built on them.
"""

import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import TypeVar

from graphmech.config.format import FormatSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.graphs.sources import Sampler
from graphmech.graphs.subgraphs import Split
from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.layout import Slot
from graphmech.tasks.roots import roots_above
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import BAR, END, Tokens

T = TypeVar("T")

MAX_UNLISTED_NODES = 500
"""The largest world for a format that lists no edges, since all its queries are then held in memory."""
_INVALID = BAR
"""Stands in a plain answer for a token that breaks the format. No right answer holds a `|`."""

_AlignedToken = tuple[int, int | None]
"""A formatted token, and the index of the plain token that it translates.

The index is None for what the format adds: keywords, and the repeat of a node.
"""


class Formatted(Task):
    """A plain task in another format.

    Where the format lists no edges, an example's graph is empty, and it is graded against the world.
    """

    def __init__(
        self,
        plain: Task,
        settings: FormatSettings,
        symbols: tuple[str, ...] | None = None,
        scratchpad_end: str | None = None,
    ) -> None:
        """`symbols` and `scratchpad_end` replace the plain task's, if they are given."""
        self.plain = plain
        self.format = settings
        self.symbols = plain.symbols if symbols is None else symbols
        self.scratchpad_end = plain.scratchpad_end if scratchpad_end is None else scratchpad_end
        self._copy_attributes_of(plain)
        super().__init__(plain.graphs)
        self._check_graphs()
        if self.layout.starts_at_root:
            self.no_query_hint = (
                "the format names no start, so one root must lead to each goal; use "
                f"graph=fresh_tree. Also, {plain.no_query_hint}"
            )

        self._formatted_id = self._translation_of_symbols_and_labels()
        self._plain_id = {formatted: token for token, formatted in self._formatted_id.items()}
        if self.layout.end:
            # `END` translates only this way. An ending may have several tokens, so the way back is
            # left to `_ending_to_plain`.
            self._formatted_id[END] = self.layout.end[0]

        tokens_per_step = len(self.layout.step) + len(self.layout.between_steps)
        tokens_per_node = len(self.layout.parts)
        self._steps_are_bare = tokens_per_step == tokens_per_node
        """Whether a step is only a node's name, so that answers translate token for token."""
        self._cached_plain_queries = cache(plain.queries)

    def _copy_attributes_of(self, plain: Task) -> None:
        self.query_forms = plain.query_forms
        self.node_names = plain.node_names
        self.part_names = plain.part_names
        self.answers_are_paths = plain.answers_are_paths
        self.writes_backward = plain.writes_backward
        self.grades = plain.grades
        self.headline = plain.headline
        self.strictest = plain.strictest
        self.smallest_subgraph = plain.smallest_subgraph
        self.difficulty_name = plain.difficulty_name
        self.no_answer = plain.no_answer
        self.no_query_hint = plain.no_query_hint

    def _check_graphs(self) -> None:
        """Raises if the format leaves out something that these graphs cannot make up for."""
        has_small_world = self.has_world and self.world.size <= MAX_UNLISTED_NODES
        if not self.format.lists_edges and not has_small_world:
            raise GraphmechError(
                "a format with no {edges} is graded against the world, so it needs one of at most "
                f"{MAX_UNLISTED_NODES} nodes; set graph.file, or choose a graph= that makes one"
            )
        if self.layout.starts_at_root and not self.graphs.directed:
            raise GraphmechError(
                "a format with no {start} starts each path at a root, and an undirected graph "
                "has none; put {start} in format.prompt, or set graph.directed=true"
            )

    def _translation_of_symbols_and_labels(self) -> dict[int, int]:
        """Returns this vocabulary's id for each plain token that an answer may hold before its end."""
        plain = self.plain
        ids = {plain.vocab.keyword(word): self.vocab.keyword(word) for word in plain.symbols}
        for plain_name, name in zip(plain.layout.names, self.layout.names, strict=True):
            ids.update(zip(plain_name, name, strict=True))
        return ids

    # From a plain answer to a formatted one.

    def write_answer(self, plain: Tokens) -> Tokens:
        return tuple([token for token, _ in self._from_plain(plain)])

    def _from_plain(self, answer: Tokens) -> list[_AlignedToken]:
        """Returns a whole plain answer in this format, with the index of the plain token behind each.

        With `format=edge_steps`, `4 7 2 <END>` gives

            tokens    4  7  ;     7     2  <END>
            indices   0  1  None  None  2  3
        """
        body = answer[:-1]
        aligned: list[_AlignedToken]
        if self._steps_are_bare:
            aligned = [(self._formatted_id[token], index) for index, token in enumerate(body)]
        else:
            aligned = self._write_steps(body)
        if self.layout.end:
            first, *others = self.layout.end
            aligned.append((first, len(body)))
            aligned += [(token, None) for token in others]
        return aligned

    def _write_steps(self, body: Tokens) -> list[_AlignedToken]:
        """Returns the nodes of a plain path, written with the format's template for a step."""
        tokens_per_node = len(self.layout.parts)
        name_starts = range(0, len(body), tokens_per_node)
        # For each step, the indices in `body` at which the names of its one or two nodes start.
        steps: Iterable[tuple[int, ...]]
        if self.layout.steps_are_edges:
            steps = pairwise(name_starts)
        else:
            steps = [(name_start,) for name_start in name_starts]

        aligned: list[_AlignedToken] = []
        for number, step in enumerate(steps):
            is_first_step = number == 0
            for slot in self._slots_of_step(is_first_step):
                if slot.keyword is not None:
                    aligned.append((slot.keyword, None))
                    continue
                name_start = step[slot.node]  # the slot says which of the step's nodes it writes,
                index = name_start + slot.part  # and which token of that node's name
                is_repeat = self._repeats_previous_node(slot, is_first_step)
                aligned.append((self._formatted_id[body[index]], None if is_repeat else index))
        return aligned

    def _slots_of_step(self, is_first_step: bool) -> list[Slot]:
        if is_first_step:
            return self.layout.step
        return self.layout.between_steps + self.layout.step

    def _repeats_previous_node(self, slot: Slot, is_first_step: bool) -> bool:
        """Returns whether a node's slot is the source of an edge, which the step before has written."""
        return self.layout.steps_are_edges and not is_first_step and slot.node == 0

    # From a formatted answer to a plain one.

    def as_plain(self, example: Example) -> Example:
        """Returns the example for the plain task. It has no prompt, since judging needs none."""
        graph = self._graded_graph(example.graph)
        answer = self._to_plain(example.answer)
        plain_example = Example(graph, example.query, listing=(), question=(), answer=answer)
        if self.layout.end:
            return plain_example
        return self._ended_at_first_grade(plain_example)

    def _to_plain(self, answer: Tokens) -> Tokens:
        """Returns the plain form of any tokens, which may be only the start of an answer.

        With `format=edge_steps`, `4 7 ; 7 2` gives `4 7 2`. But `4 7 ; 5 2` breaks the format, since
        its edges do not join, and gives `4 7` and `_INVALID`.
        """
        end = self.layout.end
        plain: list[int] = []
        position = 0
        while position < len(answer):
            if end and answer[position] == end[0]:
                return (*plain, *self._ending_to_plain(answer[position:]))
            if self._steps_are_bare:
                plain.append(self._plain_id.get(answer[position], _INVALID))
                position += 1
                continue

            is_first_step = position == 0
            slots = self._slots_of_step(is_first_step)
            previous_node = plain[-len(self.layout.parts) :]
            for slot, token in zip(slots, answer[position:], strict=False):
                plain_token = self._plain_id.get(token, _INVALID)
                if slot.keyword is not None:
                    if token != slot.keyword:
                        return (*plain, _INVALID)
                elif self._repeats_previous_node(slot, is_first_step):
                    if plain_token != previous_node[slot.part]:
                        return (*plain, _INVALID)
                else:
                    plain.append(plain_token)
            position += len(slots)
        return tuple(plain)

    def _ending_to_plain(self, ending: Tokens) -> Tokens:
        """Returns the plain form of an answer's tokens from the first token of `format.end` on."""
        if ending == self.layout.end:
            return (END,)
        is_unfinished = ending == self.layout.end[: len(ending)]
        return () if is_unfinished else (_INVALID,)

    def _ended_at_first_grade(self, plain_example: Example) -> Example:
        """Returns the example with `END` at the first place where its answer would earn some grade.

        That is where an answer stops in a format that has no end token. If there is no such place,
        the example is returned as it is.
        """
        for length in range(1, len(plain_example.answer) + 1):
            ended = replace(plain_example, answer=(*plain_example.answer[:length], END))
            if any(self.plain.grade(ended).values()):
                return ended
        return plain_example

    def _graded_graph(self, graph: Graph) -> Graph:
        return graph if self.format.lists_edges else self.world.graph

    # Asking and solving.

    def queries(self, graph: Graph, split: Split) -> list[Query]:
        if self.format.lists_edges:
            queries = self.plain.queries(graph, split)
        else:
            queries = self._cached_plain_queries(self.world.graph, split)
        return self._writable_queries(graph, queries)

    def draw(
        self, sampler: Sampler, rng: random.Random, size: int, split: Split
    ) -> tuple[Graph, Sequence[Query] | None]:
        graph, queries = self.plain.draw(sampler, rng, size, split)
        if queries is None:
            return graph, None
        return graph, self._writable_queries(graph, list(queries))

    def _writable_queries(self, graph: Graph, queries: list[Query]) -> list[Query]:
        """Returns the queries that the format can express.

        A format that names only the goal can ask only for the path from the one root above that goal.
        """
        if not self.layout.starts_at_root:
            return queries
        writable = []
        for query in queries:
            start, goal = query.nodes
            if roots_above(graph, goal) == [start]:
                writable.append(query)
        return writable

    def solve(self, graph: Graph, query: Query, rng: random.Random) -> Tokens:
        return self.write_answer(self.plain.solve(self._graded_graph(graph), query, rng))

    def guess(self, believed: Graph, query: Query, rng: random.Random) -> Tokens:
        return self.write_answer(self.plain.guess(believed, query, rng))

    # Describing a right answer, token by token.

    def evidence(self, example: Example) -> list[Evidence | None]:
        if not self.format.lists_edges:
            return [None] * len(example.answer)
        return self._for_each_token(self.plain.evidence, example)

    def right_tokens(self, example: Example) -> list[Tokens]:
        plain_options = self._for_each_token(self.plain.right_tokens, example)
        return [
            self._formatted_ids(options) if options else (token,)
            for options, token in zip(plain_options, example.answer, strict=True)
        ]

    def choices(self, example: Example) -> list[Choice]:
        plain_choices = self._for_each_token(self.plain.choices, example)
        choices = []
        for plain_choice, token in zip(plain_choices, example.answer, strict=True):
            if plain_choice is None:
                choices.append(Choice(frozenset([token])))
            else:
                right = frozenset(self._formatted_ids(plain_choice.right))
                offered = frozenset(self._formatted_ids(plain_choice.offered))
                choices.append(Choice(right, offered, plain_choice.edges_left))
        return choices

    def _for_each_token(
        self, plain_method: Callable[[Example], Sequence[T]], example: Example
    ) -> list[T | None]:
        """Calls a method that gives a value for each plain token, and aligns those with the example's.

        A token that the format adds gets None.
        """
        plain_example = self.as_plain(example)
        values = plain_method(plain_example)
        aligned = self._from_plain(plain_example.answer)
        return [None if index is None else values[index] for _, index in aligned]

    def _formatted_ids(self, plain_tokens: Iterable[int]) -> Tokens:
        return tuple([self._formatted_id[token] for token in plain_tokens])

    # What the plain task answers, with nothing to translate back.

    def can_be_right(self, example: Example) -> bool:
        plain_example = self.as_plain(example)
        end = self.layout.end
        if not end and END in plain_example.answer:
            # The format has no end token, and `as_plain` found that the answer is already over.
            return self.plain.is_right(plain_example)
        if end and end[0] in example.answer:
            # The answer has begun its ending, so it can only finish that. The plain form of an
            # unfinished ending is empty, so `END` is added to judge the answer as it will stand.
            return self.plain.is_right(replace(plain_example, answer=(*plain_example.answer, END)))
        return self.plain.can_be_right(plain_example)

    def grade(self, example: Example) -> dict[str, bool]:
        return self.plain.grade(self.as_plain(example))

    def difficulty(self, example: Example) -> int:
        return self.plain.difficulty(self.as_plain(example))

    def cues(self, example: Example) -> dict[str, Hashable]:
        return self.plain.cues(self.as_plain(example))

    def walked(self, example: Example) -> list[Edge]:
        return self.plain.walked(self.as_plain(example))

    def node_words(self) -> list[tuple[str, ...]]:
        return self.plain.node_words()

    def node_text(self, node: int) -> str:
        return self.plain.node_text(node)

    def evidence_names(self, query: Query) -> tuple[str, ...]:
        return self.plain.evidence_names(query)
