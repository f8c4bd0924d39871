"""Supplies the examples of each split, reproducibly.

A split that has a *pool*, which is a finite dataset, takes its examples from that. Any other split samples
graphs without end. The hash of a sampled graph decides which split it belongs to, so a split draws until
it gets one of its own, and no graph is ever in two.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from graphmech.config.settings import MAX_PROMPT_TOKENS, DataSettings
from graphmech.config.targets import users_errors
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.sources import FreshGraphs, Sampler, make_sampler
from graphmech.graphs.subgraphs import SPLITS, Split, fingerprint, split_of
from graphmech.tasks.example import NO_HASHES, Example, Hashes, Query
from graphmech.tasks.pools import Pool
from graphmech.tasks.task import Task

MIN_SUBGRAPHS_PER_SPLIT = 10
MAX_DRAWN = 1_000_000
"""The most examples that one call may ask for."""
_MAX_DRAWS_IN_CHECK = 8_000
_MAX_DRAWS_AT_FULL_SIZE = 200_000
_MAX_DRAWS_AT_SMALL_SIZE = 30
"""Small graphs may have no query at all, so after so many draws the next size is tried."""


@dataclass(frozen=True)
class ExampleSource:
    task: Task
    settings: DataSettings
    seed: int
    pools: Mapping[Split, Pool] = field(default_factory=dict)
    """The datasets of the splits that are not sampled."""
    seen: Hashes = field(default_factory=NO_HASHES.copy)
    """The hashes of the examples that earlier runs trained the model on."""
    _drawn: dict[tuple[str, Split], tuple[random.Random, list[Example]]] = field(
        default_factory=dict, compare=False, repr=False
    )
    """Each stream's generator and its examples so far, since each validation asks for the same ones."""

    # Drawing examples.

    @users_errors()
    def examples(self, split: Split, count: int, stream: str = "examples") -> list[Example]:
        """Returns `count` solved examples of the split, or all those of its pool if that has fewer.

        A larger count gives the same examples first. Another `stream` gives an independent sample,
        unless the split has a pool.
        """
        if split not in SPLITS:
            raise GraphmechError(f"there is no split {split!r}; use train, val or test")
        if type(count) is not int or not 0 <= count <= MAX_DRAWN:
            raise GraphmechError(f"{count} examples cannot be drawn; use up to {MAX_DRAWN:,}")
        if pool := self.pools.get(split):
            return [pool.example(row) for row in pool.rows[:count]]

        if (stream, split) not in self._drawn:
            self._drawn[stream, split] = (self.rng(stream, split), [])
        rng, examples = self._drawn[stream, split]
        while len(examples) < count:
            graph, queries = self.draw(rng, split)
            query = rng.choice(queries)
            example = self.task.example(graph, query, self.task.solve(graph, query, rng))
            examples.append(example)
            self.task.layout.check_fits(example.tokens[:-1])
        return examples[:count]

    def rng(self, *stream: object) -> random.Random:
        """Returns a generator that depends on the seed and on `stream` alone."""
        return random.Random("/".join(map(str, (self.seed, *stream))))

    def draw(
        self, rng: random.Random, split: Split, size: int | None = None
    ) -> tuple[Graph, Sequence[Query]]:
        """Returns a graph of the split that has queries, and those queries.

        Only training batches give a `size`, which is the curriculum's number of nodes. They get
        training's sampler, and a larger graph if none of that size is found.
        """
        full_size = self.settings.max_nodes
        if size:
            sampler = self._training_sampler
            first_size = min(max(size, self.task.smallest_subgraph), full_size)
        else:
            sampler = self.sampler
            first_size = full_size

        for node_count in range(first_size, full_size + 1):
            is_full_size = node_count == full_size
            for _ in range(_MAX_DRAWS_AT_FULL_SIZE if is_full_size else _MAX_DRAWS_AT_SMALL_SIZE):
                graph, intended_queries = self.task.draw(sampler, rng, node_count, split)
                if not self.may_sample(graph, split):
                    continue
                if queries := self._usable_queries(graph, intended_queries, split):
                    return graph, queries
        raise self._no_queries_error(split)

    @cached_property
    def sampler(self) -> Sampler:
        return make_sampler(self.task.graphs, self.settings)

    @cached_property
    def _training_sampler(self) -> Sampler:
        return make_sampler(self.task.graphs, self.settings, training=True)

    def _usable_queries(
        self, graph: Graph, intended_queries: Sequence[Query] | None, split: Split
    ) -> Sequence[Query]:
        """Returns the queries that a graph was drawn for, or all the task's if it was drawn for none."""
        if intended_queries is None:
            return self.task.queries(graph, split)
        # `graph.asked` holds the (start, goal) pairs that the graph's generator chose, if it chose any.
        if graph.asked and self._has_custom_generator:
            # A user's generator does not know the task, so some may have no answer.
            return [
                query
                for query in intended_queries
                if self.task.has_answer(self.task.example(graph, query))
            ]
        return intended_queries

    @property
    def _has_custom_generator(self) -> bool:
        """Whether the graphs come from a generator that the user wrote."""
        return isinstance(self.task.graphs, FreshGraphs) and self.task.graphs.is_own_kind

    # Keeping the splits apart.

    def may_sample(self, graph: Graph, split: Split) -> bool:
        """Returns whether the graph belongs to the split, and would not be both trained and tested on."""
        graph_hash = fingerprint(graph)
        return split_of(graph_hash) == split and graph_hash not in self._barred_hashes[split]

    def may_be_trained_on(self, graph: Graph) -> bool:
        """Returns whether this run or an earlier one could have trained the model on the graph."""
        if "train" not in self.pools and self.may_sample(graph, "train"):
            return True
        return fingerprint(graph) in self._known_training_hashes

    @cached_property
    def _barred_hashes(self) -> dict[Split, set[int]]:
        """The graphs that each split may not sample. `pools.without_leaks` does the same for pools."""
        held_out = [pool.marks.tolist() for split, pool in self.pools.items() if split != "train"]
        seen = set(self.seen.tolist())
        return {"train": set().union(*held_out), "val": seen, "test": seen}

    @cached_property
    def _known_training_hashes(self) -> set[int]:
        hashes = set(self.seen.tolist())
        if "train" in self.pools:
            hashes.update(self.pools["train"].marks.tolist())
        return hashes

    # Checking the settings before a job starts.

    @users_errors()
    def check(self) -> None:
        """Raises if the settings cannot fill three disjoint splits."""
        if self.settings.truncate and (self.pools or not self.task.layout.shares_listing):
            raise GraphmechError(
                "data.truncate needs sampled prompts that open with their edges; set it to 0"
            )
        if len(self.pools) == len(SPLITS):
            return
        if self.settings.max_nodes < self.task.smallest_subgraph:
            raise GraphmechError(
                f"data.max_nodes={self.settings.max_nodes} is too small for this task's queries; "
                f"use at least {self.task.smallest_subgraph}"
            )

        counts = self._count_usable_graphs()
        if min(counts.values()) >= MIN_SUBGRAPHS_PER_SPLIT:
            return
        total = sum(counts.values())
        # A tenth of all graphs are test graphs. If so many hold none, the test's queries are at fault.
        test_has_no_queries = counts["test"] == 0 and total > 10 * MIN_SUBGRAPHS_PER_SPLIT
        if total == 0 or test_has_no_queries:
            raise self._no_queries_error("test")
        raise GraphmechError(
            f"too few distinct subgraphs to split into train, validation and test (found {total}, "
            f"and each split needs {MIN_SUBGRAPHS_PER_SPLIT}); use a larger or denser world, "
            "or change data.edge_drop or data.max_nodes"
        )

    def _count_usable_graphs(self) -> dict[Split, int]:
        """Returns how many distinct graphs with a query each split gets. It stops once all have enough."""
        rng = random.Random("check")
        counts = dict.fromkeys(SPLITS, 0)
        tried_hashes = set()
        for _ in range(_MAX_DRAWS_IN_CHECK):
            graph, queries = self.task.draw(self.sampler, rng, self.settings.max_nodes, "train")
            self._check_edge_list_length(graph)
            graph_hash = fingerprint(graph)
            split = split_of(graph_hash)
            if graph_hash in tried_hashes or graph_hash in self._barred_hashes[split]:
                continue
            tried_hashes.add(graph_hash)
            if self._usable_queries(graph, queries, split):
                counts[split] += 1
                if min(counts.values()) >= MIN_SUBGRAPHS_PER_SPLIT:
                    break
        return counts

    def _check_edge_list_length(self, graph: Graph) -> None:
        """Raises if the edges are too many for any model. `Layout.check_fits` holds them to this one."""
        layout = self.task.layout
        tokens = len(graph.edges) * len(layout.edge + layout.between_edges)
        if tokens > MAX_PROMPT_TOKENS:
            raise GraphmechError(
                f"an edge list has {tokens:,} tokens and the limit is {MAX_PROMPT_TOKENS:,}; "
                "lower data.max_nodes or raise data.edge_drop"
            )

    def _no_queries_error(self, split: Split) -> GraphmechError:
        if self._has_custom_generator:
            return GraphmechError(
                f"your kind of graph gave no {split} graph with a query that has an answer; check "
                "its edges and its asked pairs against the task and its keys"
            )
        return GraphmechError(f"found no {split} subgraph with a query; {self.task.no_query_hint}")
