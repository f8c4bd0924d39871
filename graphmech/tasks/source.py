"""An endless, seeded supply of examples for each split."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from graphmech.config.settings import MAX_PROMPT_TOKENS, DataSettings
from graphmech.config.targets import users_errors
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.sources import FreshGraphs, Sampler, sampler_of
from graphmech.graphs.subgraphs import SPLITS, Split, fingerprint, split_of
from graphmech.tasks.example import NO_MARKS, Example, Marks, Query
from graphmech.tasks.pools import Pool
from graphmech.tasks.task import Task

MIN_SUBGRAPHS_PER_SPLIT = 10
MAX_DRAWN = 1_000_000
_CHECK_DRAWS = 8_000
_FULL_SIZE_TRIES = 200_000
_SMALL_SIZE_TRIES = 30


@dataclass(frozen=True)
class ExampleSource:
    task: Task
    settings: DataSettings
    seed: int
    pools: Mapping[Split, Pool] = field(default_factory=dict)
    """For the splits that are not sampled."""
    seen: Marks = field(default_factory=NO_MARKS.copy)
    """What the model was trained on before this run."""
    _drawn: dict[tuple[str, Split], tuple[random.Random, list[Example]]] = field(
        default_factory=dict, compare=False, repr=False
    )
    """Each validation asks for the same examples again."""

    @cached_property
    def sampler(self) -> Sampler:
        return sampler_of(self.task.graphs, self.settings)

    @cached_property
    def _training_sampler(self) -> Sampler:
        return sampler_of(self.task.graphs, self.settings, training=True)

    @cached_property
    def _barred(self) -> dict[Split, set[int]]:
        measured = [pool.marks.tolist() for split, pool in self.pools.items() if split != "train"]
        seen = set(self.seen.tolist())
        return {"train": set().union(*measured), "val": seen, "test": seen}

    def may_sample(self, graph: Graph, split: Split) -> bool:
        """Whether its hash sends it to the split, and it would not be both trained on and measured."""
        mark = fingerprint(graph)
        return split_of(mark) == split and mark not in self._barred[split]

    def may_be_trained_on(self, graph: Graph) -> bool:
        may_be_drawn = "train" not in self.pools and self.may_sample(graph, "train")
        return may_be_drawn or fingerprint(graph) in self._trained

    @cached_property
    def _trained(self) -> set[int]:
        pool = self.pools.get("train")
        return {*self.seen.tolist(), *(pool.marks.tolist() if pool else ())}

    def rng(self, *stream: object) -> random.Random:
        """A generator that depends on the seed and on `stream` alone."""
        return random.Random("/".join(map(str, (self.seed, *stream))))

    def draw(
        self, rng: random.Random, split: Split, size: int | None = None
    ) -> tuple[Graph, Sequence[Query]]:
        """A subgraph of the split with its queries. Training names a `size`, which grows if it must."""
        full, sampler = self.settings.max_nodes, self._training_sampler if size else self.sampler
        for nodes in range(min(full, max(size or full, self.task.smallest_subgraph)), full + 1):
            for _ in range(_FULL_SIZE_TRIES if nodes == full else _SMALL_SIZE_TRIES):
                graph, queries = self.task.draw(sampler, rng, nodes, split)
                if self.may_sample(graph, split) and (asked := self._asked(graph, queries, split)):
                    return graph, asked
        raise self._no_queries(split)

    def _asked(
        self, graph: Graph, made_for: Sequence[Query] | None, split: Split
    ) -> Sequence[Query]:
        if made_for is None:
            return self.task.queries(graph, split)
        if graph.asked and self._has_own_kind:
            # A user's kind does not know the task, and may ask for a path where there is none.
            examples = (self.task.example(graph, query) for query in made_for)
            return [example.query for example in examples if self.task.has_answer(example)]
        return made_for

    @property
    def _has_own_kind(self) -> bool:
        return isinstance(self.task.graphs, FreshGraphs) and self.task.graphs.is_own_kind

    @users_errors()
    def examples(self, split: Split, count: int, stream: str = "examples") -> list[Example]:
        """One query on each of `count` subgraphs, or all of a pool that has fewer.

        A longer list starts with a shorter one.
        """
        if split not in SPLITS:
            raise GraphmechError(f"there is no split {split!r}; use train, val or test")
        if type(count) is not int or not 0 <= count <= MAX_DRAWN:
            raise GraphmechError(f"{count} examples cannot be drawn; use up to {MAX_DRAWN:,}")
        if pool := self.pools.get(split):
            return list(map(pool.example, pool.rows[:count]))
        if (stream, split) not in self._drawn:
            self._drawn[stream, split] = self.rng(stream, split), []
        rng, examples = self._drawn[stream, split]
        while len(examples) < count:
            graph, queries = self.draw(rng, split)
            query = rng.choice(queries)
            examples.append(self.task.example(graph, query, self.task.solve(graph, query, rng)))
            self.task.layout.check_fits(examples[-1].tokens[:-1])
        return examples[:count]

    @users_errors()
    def check(self) -> None:
        """Refuse a setting that cannot fill three disjoint splits."""
        size, layout = self.settings.max_nodes, self.task.layout
        if self.settings.truncate and (self.pools or not layout.shares_listing):
            raise GraphmechError(
                "data.truncate needs sampled prompts that open with their edges; set it to 0"
            )
        if len(self.pools) == len(SPLITS):
            return
        if size < self.task.smallest_subgraph:
            raise GraphmechError(
                f"data.max_nodes={size} is too small for this task's queries; "
                f"use at least {self.task.smallest_subgraph}"
            )
        rng = random.Random("check")
        seen: dict[Split, set[int]] = {split: set() for split in SPLITS}
        tried = set()
        for _ in range(_CHECK_DRAWS):
            graph, queries = self.task.draw(self.sampler, rng, size, "train")
            self._check_length(graph)
            split = split_of(mark := fingerprint(graph))
            is_new = mark not in tried and mark not in self._barred[split]
            if is_new and self._asked(graph, queries, split):
                seen[split].add(mark)
                if min(map(len, seen.values())) >= MIN_SUBGRAPHS_PER_SPLIT:
                    return
            tried.add(mark)
        total = sum(map(len, seen.values()))
        if not total or (not seen["test"] and total > 10 * MIN_SUBGRAPHS_PER_SPLIT):
            raise self._no_queries("test")
        raise GraphmechError(
            f"too few distinct subgraphs to split into train, validation and test (found {total}, "
            f"and each split needs {MIN_SUBGRAPHS_PER_SPLIT}); use a larger or denser world, "
            "or change data.edge_drop or data.max_nodes"
        )

    def _check_length(self, graph: Graph) -> None:
        tokens = len(graph.edges) * len(self.task.layout.edge + self.task.layout.between_edges)
        if tokens > MAX_PROMPT_TOKENS:
            raise GraphmechError(
                f"an edge list has {tokens:,} tokens and the limit is {MAX_PROMPT_TOKENS:,}; "
                "lower data.max_nodes or raise data.edge_drop"
            )

    def _no_queries(self, split: Split) -> GraphmechError:
        if self._has_own_kind:
            return GraphmechError(
                f"your kind of graph gave no {split} graph with a query that has an answer; check "
                "its edges and its asked pairs against the task and its keys"
            )
        return GraphmechError(f"found no {split} subgraph with a query; {self.task.no_query_hint}")
