"""Training batches. Each is a pure function of (seed, step, rank), so a resumed run is exact."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from graphmech.config.settings import TrainSettings
from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import Split, split_of
from graphmech.tasks.example import Example, Query
from graphmech.tasks.source import ExampleSource
from graphmech.training.packing import Batch, Row, collate, pack_row

_POOLED_PER_PLAIN_ROW = 2
_WIDEN_SHARE = 0.75
"""The part of the id curriculum over which its pool grows to every id."""


@dataclass(frozen=True)
class BatchMaker:
    source: ExampleSource
    train: TrainSettings

    def subgraph_size(self, progress: float) -> int:
        curriculum, full = self.train.curriculum, self.source.settings.max_nodes
        if progress >= curriculum.until or curriculum.start_nodes >= full:
            return full
        # Quadratic, to linger at the small sizes, where reading an edge is learned most cheaply.
        grown = (full - curriculum.start_nodes) * (progress / curriculum.until) ** 2
        return curriculum.start_nodes + int(grown)

    def id_pool(self, progress: float) -> int | None:
        """How many ids subgraphs are relabelled from; None once true labels are used."""
        curriculum, everyone = self.train.id_curriculum, self.source.task.graphs.size
        if progress >= curriculum.until:
            return None
        first = min(everyone, max(curriculum.start_ids, self.source.settings.max_nodes))
        widened = min(1.0, progress / (_WIDEN_SHARE * curriculum.until))
        return round(first * (everyone / first) ** (widened**2))

    def backbone_batch(self, index: int, rank: int, progress: float) -> Batch:
        rng = self.source.rng("backbone", index, rank)
        size, pool = self.subgraph_size(progress), self.id_pool(progress)
        rows = self._pooled("train", rng, self.train.rows * self.train.queries)
        for _ in range(
            0 if rows else round(self.train.rows * self.source.settings.max_nodes / size)
        ):
            graph, queries = self.source.draw(rng, "train", size)
            queries = rng.sample(queries, min(len(queries), self.train.queries))
            if pool is not None:
                graph, queries = _relabel(graph, queries, pool, rng)
            rows += self._rows(graph, queries, rng, self.source.settings.truncate)
        return collate(rows)

    def plain_batch(self, split: Split, stream: Sequence[object], rows: int, queries: int) -> Batch:
        """Full-size subgraphs with true labels, for validation and for the transcoders to read."""
        rng = self.source.rng("activations", *stream)
        packed = self._pooled(split, rng, rows * min(queries, _POOLED_PER_PLAIN_ROW))
        for graph, asked in [self.source.draw(rng, split) for _ in range(0 if packed else rows)]:
            most = min(len(asked), queries if self.source.task.layout.shares_listing else 1)
            packed += self._rows(graph, rng.sample(asked, most), rng, truncate=0.0)
        return collate(packed)

    def _pooled(self, split: Split, rng: random.Random, count: int) -> list[Row]:
        """None where the split is sampled."""
        pool = self.source.pools.get(split)
        return (
            [self._packed([pool.example(row)]) for row in rng.choices(pool.rows, k=count)]
            if pool
            else []
        )

    def _rows(
        self, graph: Graph, queries: Sequence[Query], rng: random.Random, truncate: float
    ) -> list[Row]:
        task = self.source.task
        listing = task.write_listing(graph)
        if truncate and rng.random() < truncate:
            listing = task.truncated(listing, rng)
        examples = [
            task.example(graph, one, task.solve(graph, one, rng), listing) for one in queries
        ]
        return (
            [self._packed(examples)]
            if task.layout.shares_listing
            else [self._packed([one]) for one in examples]
        )

    def _packed(self, examples: Sequence[Example]) -> Row:
        task, is_soft = self.source.task, self.train.soft_targets
        right = [task.right_tokens(one) if is_soft else list(zip(one.answer)) for one in examples]
        return pack_row(list(zip(examples, right, strict=True)), self.train.prompt_weight)


def _relabel(
    graph: Graph, queries: Sequence[Query], pool: int, rng: random.Random
) -> tuple[Graph, Sequence[Query]]:
    for _ in range(100):
        new_id = dict(zip(graph.nodes, rng.sample(range(pool), len(graph.nodes)), strict=True))
        relabelled = graph.relabelled(new_id)
        if split_of(relabelled) == "train":  # or new labels could turn it into a test subgraph
            return relabelled, [query.relabelled(new_id) for query in queries]
    return graph, queries
