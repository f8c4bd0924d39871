"""Training batches. Each follows from the seed, the step, the rank and the level, so a resume is exact."""

import math
import random
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from graphmech.config.settings import TrainSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import Split
from graphmech.tasks import Example, Query, Setup
from graphmech.tasks.source import ExampleSource
from graphmech.training.losses import NextTokenLoss
from graphmech.training.packing import Batch, collate
from graphmech.training.reward import RewardPrompts

_POOLED_PER_PLAIN_ROW = 2
_WIDEN_SHARE = 0.75
"""The part of the id curriculum over which its pool grows to every id."""


_TOKENS_FOR_A_NODE = 4
_NODE_GROWTH, _LABEL_GROWTH = 1.17, 1.3
_FEWEST_ROUNDS = 0.8
"""A batch has from this share of its loops or thoughts up, so that a model relies on no one number."""
_WITH_REPEATS, _MOST_REPEATS = 0.5, 6
_TRIES_FOR_A_DIFFICULTY = 5000
_FEWEST_WHEN_SHORT, _TRIES_FOR_EASY_QUERIES = 3, 20


def _nearly(most: int, rng: random.Random) -> int:
    return rng.randint(math.ceil(_FEWEST_ROUNDS * most), most)


class Level(NamedTuple):
    """How large the examples of a batch are."""

    nodes: int
    labels: int | None = None
    """How many they are relabelled from; None once true labels are used."""


class Rounds(NamedTuple):
    """How long the model may search in one batch."""

    loops: int
    thoughts: int
    hardest: int | None = None
    """In a short batch, the most edges from a start to its goal."""


@dataclass(frozen=True)
class BatchMaker:
    source: ExampleSource
    train: TrainSettings
    loops: int = 1
    mastered: list[int] = field(default_factory=list)
    """Under `train.curriculum.mastery`: for each level that is passed, the first batch beyond it."""
    feeds_back: bool = False
    """Whether the model's thoughts are its own states, and not pause tokens."""

    @classmethod
    def of(cls, setup: Setup, mastered: Sequence[int] = ()) -> "BatchMaker":
        train, model = setup.settings.train, setup.settings.model
        return cls(setup.source, train, model.loops, list(mastered), model.feeds_back)

    @property
    def loss(self) -> NextTokenLoss:
        return NextTokenLoss.chosen_by(self.train)

    @cached_property
    def levels(self) -> list[Level]:
        """What a curriculum by mastery climbs. Fresh graphs also begin with few labels."""
        task, full = self.source.task, self.source.settings.max_nodes
        nodes, labels = self.train.curriculum.start_nodes, float(self.train.id_curriculum.start_ids)
        levels: list[Level] = []
        while Level(full) not in levels:
            pool = max(min(nodes, full), round(labels))
            is_few = pool < task.graphs.size and not task.has_world
            levels.append(Level(min(nodes, full), pool if is_few else None))
            nodes, labels = max(nodes + 1, round(nodes * _NODE_GROWTH)), labels * _LABEL_GROWTH
        return levels

    def level(self, index: int, progress: float) -> Level:
        if self.train.curriculum.mastery:
            return self.levels[bisect_right(self.mastered, index)]
        return Level(self.subgraph_size(progress), self.id_pool(progress))

    def subgraph_size(self, progress: float) -> int:
        curriculum, full = self.train.curriculum, self.source.settings.max_nodes
        if progress >= curriculum.until or curriculum.start_nodes >= full:
            return full
        # Quadratic, to linger at the small sizes, where reading an edge is learned most cheaply.
        grown = (full - curriculum.start_nodes) * (progress / curriculum.until) ** 2
        return curriculum.start_nodes + int(grown)

    def id_pool(self, progress: float) -> int | None:
        curriculum, everyone = self.train.id_curriculum, self.source.task.graphs.size
        if progress >= curriculum.until:
            return None
        first = min(everyone, max(curriculum.start_ids, self.source.settings.max_nodes))
        widened = min(1.0, progress / (_WIDEN_SHARE * curriculum.until))
        return round(first * (everyone / first) ** (widened**2))

    def loops_at(self, level: Level) -> int:
        """Fewer for smaller graphs, which need fewer."""
        return self._fewer_at(level, self.loops)

    def thoughts_at(self, level: Level) -> int:
        return self._fewer_at(level, self.source.task.layout.thoughts)

    def _fewer_at(self, level: Level, at_full_size: int) -> int:
        share = (level.nodes + 3) / (self.source.settings.max_nodes + 3)
        return min(at_full_size, math.ceil(1.5 * share * at_full_size))

    def _size(self, level: Level) -> int:
        """Returns roughly how many tokens a row has. A batch of smaller graphs gets more rows."""
        return _TOKENS_FOR_A_NODE * level.nodes + self.train.queries * self.thoughts_at(level)

    def rounds(self, index: int, level: Level) -> Rounds:
        """Draws one batch's loops and thoughts. All ranks draw the same."""
        most_loops, most_thoughts = self.loops_at(level), self.thoughts_at(level)
        loops = _nearly(most_loops, self.source.rng("loops", index))
        thoughts = _nearly(most_thoughts, self.source.rng("thoughts", index))
        rng = self.source.rng("short", index)
        most = most_thoughts or most_loops
        if rng.random() >= self.train.short_batches or most <= _FEWEST_WHEN_SHORT:
            return Rounds(loops, thoughts)
        fewer = rng.randrange(_FEWEST_WHEN_SHORT, most)
        if most_thoughts:
            return Rounds(loops, fewer, hardest=fewer)
        return Rounds(fewer, 0, hardest=fewer - 1)  # a loop goes on fetching the goal

    def draw(
        self, rng: random.Random, level: Level, hardest: int | None = None
    ) -> tuple[Graph, Sequence[Query]]:
        """Draws a graph with its queries. With `hardest`, it tries for queries of at most that difficulty."""
        graph, queries = self.source.draw(rng, "train", level.nodes)
        if hardest is not None:
            graph, queries = self._easy_enough(graph, queries, hardest, rng, level)
        queries = rng.sample(queries, min(len(queries), self.train.queries))
        return (
            self._relabel(graph, queries, level.labels, rng) if level.labels else (graph, queries)
        )

    def _easy_enough(
        self, graph: Graph, queries: Sequence[Query], hardest: int, rng: random.Random, level: Level
    ) -> tuple[Graph, Sequence[Query]]:
        task = self.source.task
        for _ in range(_TRIES_FOR_EASY_QUERIES):
            # A path's difficulty follows from its graph and query, so no tokens are written for it.
            easy = [q for q in queries if task.difficulty(Example(graph, q, (), (), ())) <= hardest]
            if easy:
                return graph, easy
            graph, queries = self.source.draw(rng, "train", level.nodes)
        return graph, queries

    def backbone_examples(self, index: int, rank: int, progress: float) -> list[list[Example]]:
        """Returns those of one batch, row by row."""
        rng, level = self.source.rng("backbone", index, rank), self.level(index, progress)
        if rows := self._pooled("train", rng, self.train.rows * self.train.queries):
            return rows
        hardest = self.rounds(index, level).hardest
        full_size = Level(self.source.settings.max_nodes)
        for _ in range(round(self.train.rows * self._size(full_size) / self._size(level))):
            rows += self._rows(*self.draw(rng, level, hardest), rng, self.source.settings.truncate)
        return rows

    def backbone_batch(self, index: int, rank: int, progress: float) -> Batch:
        level, layout = self.level(index, progress), self.source.task.layout
        rounds = self.rounds(index, level)
        rows = self.backbone_examples(index, rank, progress)
        repeats = self._repeats(index, level) if rounds.thoughts else 0
        thoughts = rounds.thoughts + repeats
        rows = [[layout.with_thoughts(example, thoughts) for example in row] for row in rows]
        return self._packed(rows, rounds.loops, repeats)

    def _repeats(self, index: int, level: Level) -> int:
        """Draws how often a batch repeats its first thought before the search goes on.

        So a model meets more thoughts than it needs, and can later put more of them to use.
        """
        rng, is_full_size = (
            self.source.rng("repeats", index),
            level.nodes == self.source.settings.max_nodes,
        )
        if not (self.feeds_back and is_full_size) or rng.random() >= _WITH_REPEATS:
            return 0
        return rng.randint(1, _MOST_REPEATS)

    def reward_prompts(self, index: int, rank: int) -> RewardPrompts:
        """Draws the prompts of one step of reward, at full size and from the training split."""
        rng, task = self.source.rng("reward", index, rank), self.source.task
        references = [self._reward_prompt(rng) for _ in range(self.train.reward.prompts)]
        return RewardPrompts(
            [task.solved(example, rng) for example in references], rng.getrandbits(62)
        )

    def _reward_prompt(self, rng: random.Random) -> Example:
        task, wanted = self.source.task, self.train.reward.difficulty
        for _ in range(_TRIES_FOR_A_DIFFICULTY):
            if pooled := self._pooled("train", rng, 1):
                [[example]] = pooled
            else:
                graph, queries = self.source.draw(rng, "train", self.source.settings.max_nodes)
                example = task.example(graph, rng.choice(queries))
            if (
                wanted is None
                or wanted[0] <= task.difficulty(task.solved(example, rng)) <= wanted[1]
            ):
                return example
        raise GraphmechError(
            f"none of {_TRIES_FOR_A_DIFFICULTY:,} training prompts has the {task.difficulty_name} of "
            "train.reward.difficulty; widen it"
        )

    def plain_batch(self, split: Split, stream: Sequence[object], rows: int, queries: int) -> Batch:
        """Full-size subgraphs with true labels, for validation and for the transcoders to read."""
        rng = self.source.rng("activations", *stream)
        drawn = self._pooled(split, rng, rows * min(queries, _POOLED_PER_PLAIN_ROW))
        for graph, asked in [self.source.draw(rng, split) for _ in range(0 if drawn else rows)]:
            most = min(len(asked), queries if self.source.task.layout.shares_listing else 1)
            drawn += self._rows(graph, rng.sample(asked, most), rng, truncate=0.0)
        return self._packed(drawn, self.loops)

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
            task.example(graph, query, task.demonstration(graph, query, rng), listing)
            for query in queries
        ]
        return [examples] if task.layout.shares_listing else [[example] for example in examples]

    def _packed(self, rows: Sequence[Sequence[Example]], loops: int, repeats: int = 0) -> Batch:
        packed = [self.loss.packed(self.source.task, row, loops, repeats) for row in rows]
        return collate(packed, loops if self.loops > 1 else None, repeats)

    def _relabel(
        self, graph: Graph, queries: Sequence[Query], pool: int, rng: random.Random
    ) -> tuple[Graph, Sequence[Query]]:
        # A user's kind of graph may ask about a node that has no edge.
        asked_about = (node for query in queries for node in query.nodes)
        nodes = list(dict.fromkeys([*graph.nodes, *asked_about]))
        labels = range(max(pool, len(nodes)))  # a graph grows past its level if it must
        for _ in range(100):
            new_id = dict(zip(nodes, rng.sample(labels, len(nodes)), strict=True))
            relabelled = graph.relabelled(new_id)
            if self.source.may_sample(relabelled, "train"):  # new labels may make it a test graph
                return relabelled, [query.relabelled(new_id) for query in queries]
        return graph, queries
