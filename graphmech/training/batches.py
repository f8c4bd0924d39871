"""Draws the examples of every batch.

`BatchMaker` makes three kinds of batch:

- `backbone_batch`, for a supervised step. It follows the curriculum.
- `reward_prompts`, for a step of reinforcement learning.
- `full_size_batch`, for validation and for the transcoders' activations.

Each draws from a generator that is seeded by the run's seed, the batch's index and the DDP rank. So
a resumed run gets the same batches, and a checkpoint needs no random state.

Examples are grouped in rows. Those of one row ask about the same graph and share its listing, which
is the edge list that opens their prompts. A split is either sampled afresh, or has a pool: a finite
dataset, such as a user's file.
"""

import math
import random
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from graphmech.config.settings import MIN_ROUNDS_IN_SHORT_BATCH, TrainSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import Split
from graphmech.tasks import Example, Query, Setup
from graphmech.tasks.source import ExampleSource
from graphmech.training.curriculum import Level, mastery_levels, rounds_at_level, scheduled_level
from graphmech.training.losses import NextTokenLoss
from graphmech.training.packing import Batch, collate
from graphmech.training.reward import RewardPrompts

_TOKENS_PER_NODE = 4
"""Roughly how much each node of a graph adds to its listing."""
_POOL_EXAMPLES_PER_ROW = 2
"""A pool's examples share no listing, so this many stand in for one sampled row of many queries."""

_MIN_ROUNDS_FRACTION = 0.8
"""A batch has at least this fraction of its level's loops or thoughts."""
_REPEAT_PROBABILITY = 0.5
_MAX_REPEATS = 6

_MAX_TRIES_FOR_EASY_QUERIES = 20
_MAX_TRIES_TO_RELABEL = 100
_MAX_TRIES_FOR_REWARD_PROMPT = 5000
_SEED_BITS = 62


class Rounds(NamedTuple):
    """How long the model may search in one batch. A round is one loop or one thought."""

    loops: int
    thoughts: int
    max_difficulty: int | None = None
    """The most edges from a start to its goal, if the rounds are too few for some queries."""


@dataclass(frozen=True)
class BatchMaker:
    """Makes batches. `index` counts them from 0, and `progress` is the fraction of training done."""

    source: ExampleSource
    train: TrainSettings
    loops: int = 1
    """The model's loops on graphs of full size."""
    mastered: list[int] = field(default_factory=list)
    """For each level that is passed, the index of the first batch beyond it. `Mastery` appends to it."""
    feeds_back: bool = False
    """Whether the model's thoughts are its own hidden states, and not pause tokens."""

    @classmethod
    def of(cls, setup: Setup, mastered: Sequence[int] = ()) -> "BatchMaker":
        model = setup.settings.model
        return cls(
            source=setup.source,
            train=setup.settings.train,
            loops=model.loops,
            mastered=list(mastered),
            feeds_back=model.feeds_back,
        )

    @cached_property
    def loss(self) -> NextTokenLoss:
        """The loss whose targets the batches hold."""
        has_thoughts = self.source.task.vocab.thought is not None
        return NextTokenLoss.chosen_by(self.train, has_thoughts)

    # The curriculum

    @cached_property
    def levels(self) -> list[Level]:
        """The levels that a curriculum by mastery climbs."""
        return mastery_levels(self.source, self.train)

    def level(self, index: int, progress: float) -> Level:
        """Returns the level of one batch."""
        if "train" in self.source.pools:
            # Fixed examples do not start small, so they need all the loops and thoughts at once.
            return Level(self.source.settings.max_nodes)
        if self.train.curriculum.mastery:
            levels_passed = bisect_right(self.mastered, index)
            return self.levels[levels_passed]
        return scheduled_level(self.source, self.train, progress)

    def loops_at(self, level: Level) -> int:
        return rounds_at_level(self.loops, level, self.source.settings.max_nodes)

    def thoughts_at(self, level: Level) -> int:
        thoughts = self.source.task.layout.thoughts
        return rounds_at_level(thoughts, level, self.source.settings.max_nodes)

    # Supervised batches

    def backbone_batch(self, index: int, rank: int, progress: float) -> Batch:
        """Returns the batch for one supervised step."""
        level = self.level(index, progress)
        rounds = self._draw_rounds(index, level)
        repeats = self._draw_repeats(index, level) if rounds.thoughts else 0
        thoughts = rounds.thoughts + repeats

        layout = self.source.task.layout
        rows = self.backbone_examples(index, rank, progress)
        rows = [[layout.with_thoughts(example, thoughts) for example in row] for row in rows]
        return self.pack(rows, rounds.loops, repeats)

    def backbone_examples(self, index: int, rank: int, progress: float) -> list[list[Example]]:
        """Returns the examples of one supervised batch, row by row."""
        rng = self.source.rng("backbone", index, rank)
        if "train" in self.source.pools:
            return self._rows_from_pool("train", rng, self.train.rows * self.train.queries)

        level = self.level(index, progress)
        max_difficulty = self._draw_rounds(index, level).max_difficulty
        rows = []
        for _ in range(self._graphs_per_batch(level)):
            graph, queries = self.draw_graph(rng, level, max_difficulty)
            rows += self._rows_about(graph, queries, rng, self.source.settings.truncate)
        return rows

    def _graphs_per_batch(self, level: Level) -> int:
        """Returns `train.rows` at full size, and more for smaller graphs, for as many tokens in all."""
        full_size = Level(self.source.settings.max_nodes)
        tokens_per_batch = self.train.rows * self._tokens_per_row(full_size)
        return round(tokens_per_batch / self._tokens_per_row(level))

    def _tokens_per_row(self, level: Level) -> int:
        """Returns a rough length of a row: its listing, and the thoughts of each query."""
        return _TOKENS_PER_NODE * level.nodes + self.train.queries * self.thoughts_at(level)

    def _draw_rounds(self, index: int, level: Level) -> Rounds:
        """Draws one batch's numbers of loops and thoughts. All ranks draw the same.

        Most batches get nearly all that their level allows. The fraction `train.short_batches` of them
        are short: to save time they get fewer rounds, and ask only for goals within reach of those.
        """
        max_loops = self.loops_at(level)
        max_thoughts = self.thoughts_at(level)
        loops = _draw_slightly_fewer(max_loops, self.source.rng("loops", index))
        thoughts = _draw_slightly_fewer(max_thoughts, self.source.rng("thoughts", index))

        searches_by_thoughts = max_thoughts > 0
        max_rounds = max_thoughts if searches_by_thoughts else max_loops
        rng = self.source.rng("short", index)
        is_short = rng.random() < self.train.short_batches
        if not is_short or max_rounds <= MIN_ROUNDS_IN_SHORT_BATCH:
            return Rounds(loops, thoughts)

        short_rounds = rng.randrange(MIN_ROUNDS_IN_SHORT_BATCH, max_rounds)
        if searches_by_thoughts:
            return Rounds(loops, thoughts=short_rounds, max_difficulty=short_rounds)
        # The first loop is spent on fetching the goal, so the search gets one fewer.
        return Rounds(loops=short_rounds, thoughts=0, max_difficulty=short_rounds - 1)

    def _draw_repeats(self, index: int, level: Level) -> int:
        """Draws how many extra thoughts follow the first latent thought in this batch's prompts.

        Each has the same input as the first, so the search stands still during them. With two repeats,
        the thoughts 1 2 3 become 1 1 1 2 3. So a model meets more thoughts than it needs, and can later
        put more of them to use.
        """
        is_full_size = level.nodes == self.source.settings.max_nodes
        if not (self.feeds_back and is_full_size):
            return 0
        rng = self.source.rng("repeats", index)
        if rng.random() >= _REPEAT_PROBABILITY:
            return 0
        return rng.randint(1, _MAX_REPEATS)

    def draw_graph(
        self, rng: random.Random, level: Level, max_difficulty: int | None = None
    ) -> tuple[Graph, Sequence[Query]]:
        """Draws a training graph of this level, with up to `train.queries` queries about it."""
        if max_difficulty is None:
            graph, queries = self.source.draw(rng, "train", level.nodes)
        else:
            graph, queries = self._draw_easy_graph(rng, level, max_difficulty)
        queries = rng.sample(queries, min(len(queries), self.train.queries))
        if level.id_count:
            return self._relabel(graph, queries, level.id_count, rng)
        return graph, queries

    def _draw_easy_graph(
        self, rng: random.Random, level: Level, max_difficulty: int
    ) -> tuple[Graph, Sequence[Query]]:
        """Draws graphs until one has queries of at most this difficulty, and returns it with those.

        If none has, it settles for one more graph with all its queries, so that training goes on.
        """

        def is_easy(graph: Graph, query: Query) -> bool:
            # A path's difficulty follows from its graph and query, so no tokens are written for it.
            example = Example(graph, query, listing=(), question=(), answer=())
            return self.source.task.difficulty(example) <= max_difficulty

        for _ in range(_MAX_TRIES_FOR_EASY_QUERIES):
            graph, queries = self.source.draw(rng, "train", level.nodes)
            if easy_queries := [query for query in queries if is_easy(graph, query)]:
                return graph, easy_queries
        return self.source.draw(rng, "train", level.nodes)

    def _relabel(
        self, graph: Graph, queries: Sequence[Query], id_count: int, rng: random.Random
    ) -> tuple[Graph, Sequence[Query]]:
        """Gives the nodes random ids below `id_count`.

        New ids change a graph's hash, and so may make it a test graph. If every try does, the graph
        keeps its true ids.
        """
        # A user's kind of graph may ask about a node that has no edge.
        queried_nodes = [node for query in queries for node in query.nodes]
        nodes = list(dict.fromkeys([*graph.nodes, *queried_nodes]))
        # A graph is larger than its level where the task has no query about a smaller one.
        ids = range(max(id_count, len(nodes)))
        for _ in range(_MAX_TRIES_TO_RELABEL):
            new_id = dict(zip(nodes, rng.sample(ids, len(nodes)), strict=True))
            relabelled = graph.relabelled(new_id)
            if self.source.may_sample(relabelled, "train"):
                return relabelled, [query.relabelled(new_id) for query in queries]
        return graph, queries

    # Prompts for reinforcement learning

    def reward_prompts(self, index: int, rank: int) -> RewardPrompts:
        """Draws the prompts of one reward step, at full size and from the training split."""
        rng = self.source.rng("reward", index, rank)
        prompts = [self._draw_reward_prompt(rng) for _ in range(self.train.reward.prompts)]
        references = [self.source.task.solved(prompt, rng) for prompt in prompts]
        return RewardPrompts(references, seed=rng.getrandbits(_SEED_BITS))

    def _draw_reward_prompt(self, rng: random.Random) -> Example:
        """Draws prompts until one lies in the range `train.reward.difficulty`, if that is set."""
        if self.train.reward.difficulty is None:
            return self._draw_training_prompt(rng)

        task = self.source.task
        min_difficulty, max_difficulty = self.train.reward.difficulty
        for _ in range(_MAX_TRIES_FOR_REWARD_PROMPT):
            prompt = self._draw_training_prompt(rng)
            difficulty = task.difficulty(task.solved(prompt, rng))
            if min_difficulty <= difficulty <= max_difficulty:
                return prompt
        raise GraphmechError(
            f"none of {_MAX_TRIES_FOR_REWARD_PROMPT:,} training prompts has the "
            f"{task.difficulty_name} of train.reward.difficulty; widen it"
        )

    def _draw_training_prompt(self, rng: random.Random) -> Example:
        if "train" in self.source.pools:
            [[example]] = self._rows_from_pool("train", rng, count=1)
            return example
        graph, queries = self.source.draw(rng, "train", self.source.settings.max_nodes)
        return self.source.task.example(graph, rng.choice(queries))

    # Batches for validation and for the transcoders

    def full_size_batch(
        self, split: Split, rng_key: Sequence[object], graphs: int, max_queries: int
    ) -> Batch:
        """Returns a batch with no curriculum. The same `rng_key` gives the same batch."""
        rng = self.source.rng("activations", *rng_key)
        if split in self.source.pools:
            count = graphs * min(max_queries, _POOL_EXAMPLES_PER_ROW)
            return self.pack(self._rows_from_pool(split, rng, count), self.loops)

        if not self.source.task.layout.shares_listing:
            max_queries = 1  # each further query would take a whole row
        graphs_with_queries = [self.source.draw(rng, split) for _ in range(graphs)]
        rows = []
        for graph, queries in graphs_with_queries:
            chosen_queries = rng.sample(queries, min(len(queries), max_queries))
            rows += self._rows_about(graph, chosen_queries, rng, truncate_probability=0.0)
        return self.pack(rows, self.loops)

    # From queries to rows, and from rows to a batch

    def _rows_from_pool(self, split: Split, rng: random.Random, count: int) -> list[list[Example]]:
        """Draws examples from a split's finite dataset, with replacement, and gives each its own row."""
        pool = self.source.pools[split]
        indices = rng.choices(range(len(pool.rows)), k=count)
        return [[pool.example(pool.rows[index])] for index in indices]

    def _rows_about(
        self,
        graph: Graph,
        queries: Sequence[Query],
        rng: random.Random,
        truncate_probability: float,
    ) -> list[list[Example]]:
        """Writes an example for each query: in one row if they share a listing, or else in one each."""
        task = self.source.task
        listing = task.layout.listing(graph)
        if truncate_probability > 0 and rng.random() < truncate_probability:
            listing = task.layout.truncated(listing, rng)
        examples = [
            task.example(graph, query, task.demonstration(graph, query, rng), listing)
            for query in queries
        ]
        if task.layout.shares_listing:
            return [examples]
        return [[example] for example in examples]

    def pack(self, rows: Sequence[Sequence[Example]], loops: int, repeats: int = 0) -> Batch:
        """Gives the examples their targets, and packs them into a batch."""
        packed_rows = [self.loss.pack(self.source.task, row, loops, repeats) for row in rows]
        is_looped = self.loops > 1
        return collate(packed_rows, loops if is_looped else None, repeats)


def _draw_slightly_fewer(max_rounds: int, rng: random.Random) -> int:
    """Draws a number of rounds at or just below the most, so that a model relies on no one number."""
    return rng.randint(math.ceil(_MIN_ROUNDS_FRACTION * max_rounds), max_rounds)
