"""Training batches. Each is a pure function of (seed, step, rank), so a resumed run is exact."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from graphmech.config.settings import TrainSettings
from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import Split
from graphmech.tasks import Example, Query
from graphmech.tasks.source import ExampleSource
from graphmech.training.losses import NextTokenLoss
from graphmech.training.packing import Batch, collate

_POOLED_PER_PLAIN_ROW = 2
_WIDEN_SHARE = 0.75
"""The part of the id curriculum over which its pool grows to every id."""


@dataclass(frozen=True)
class BatchMaker:
    source: ExampleSource
    train: TrainSettings

    @property
    def loss(self) -> NextTokenLoss:
        return NextTokenLoss.chosen_by(self.train)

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

    def backbone_examples(self, index: int, rank: int, progress: float) -> list[list[Example]]:
        """Those of one batch, row by row."""
        rng = self.source.rng("backbone", index, rank)
        size, pool = self.subgraph_size(progress), self.id_pool(progress)
        if rows := self._pooled("train", rng, self.train.rows * self.train.queries):
            return rows
        for _ in range(round(self.train.rows * self.source.settings.max_nodes / size)):
            graph, queries = self.source.draw(rng, "train", size)
            queries = rng.sample(queries, min(len(queries), self.train.queries))
            if pool is not None:
                graph, queries = self._relabel(graph, queries, pool, rng)
            rows += self._rows(graph, queries, rng, self.source.settings.truncate)
        return rows

    def backbone_batch(self, index: int, rank: int, progress: float) -> Batch:
        return self._packed(self.backbone_examples(index, rank, progress))

    def plain_batch(self, split: Split, stream: Sequence[object], rows: int, queries: int) -> Batch:
        """Full-size subgraphs with true labels, for validation and for the transcoders to read."""
        rng = self.source.rng("activations", *stream)
        drawn = self._pooled(split, rng, rows * min(queries, _POOLED_PER_PLAIN_ROW))
        for graph, asked in [self.source.draw(rng, split) for _ in range(0 if drawn else rows)]:
            most = min(len(asked), queries if self.source.task.layout.shares_listing else 1)
            drawn += self._rows(graph, rng.sample(asked, most), rng, truncate=0.0)
        return self._packed(drawn)

    def _pooled(self, split: Split, rng: random.Random, count: int) -> list[list[Example]]:
        """None where the split is sampled."""
        if (pool := self.source.pools.get(split)) is None:
            return []
        return [[pool.example(pool.rows[n])] for n in rng.choices(range(len(pool.rows)), k=count)]

    def _rows(
        self, graph: Graph, queries: Sequence[Query], rng: random.Random, truncate: float
    ) -> list[list[Example]]:
        task = self.source.task
        listing = task.layout.listing(graph)
        if truncate and rng.random() < truncate:
            listing = task.layout.truncated(listing, rng)
        examples = [
            task.example(graph, query, task.solve(graph, query, rng), listing) for query in queries
        ]
        return [examples] if task.layout.shares_listing else [[example] for example in examples]

    def _packed(self, rows: Sequence[Sequence[Example]]) -> Batch:
        return collate([self.loss.packed(self.source.task, row) for row in rows])

    def _relabel(
        self, graph: Graph, queries: Sequence[Query], pool: int, rng: random.Random
    ) -> tuple[Graph, Sequence[Query]]:
        for _ in range(100):
            new_id = dict(zip(graph.nodes, rng.sample(range(pool), len(graph.nodes)), strict=True))
            relabelled = graph.relabelled(new_id)
            if self.source.may_sample(relabelled, "train"):  # new labels may make it a test graph
                return relabelled, [query.relabelled(new_id) for query in queries]
        return graph, queries
