"""Finite datasets, called *pools*, for the splits whose examples are not sampled without end.

They come from a user's files (`file_pools`) or, where prompts list no edges, from all the queries about
the world (`world_pools`). `without_leaks` then makes sure that nothing is both trained and tested on.
It compares examples by their `split_hash`, which is the hash of their graph.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import SPLITS, Split, split_of
from graphmech.tasks.altered import reordered
from graphmech.tasks.example import Example, Hashes, split_hash
from graphmech.tasks.example_files import ExampleFile
from graphmech.tasks.task import Task

FILE_KEYS = ("train_file", "test_file")
"""The keys under `data` that name files of examples."""
_MIN_WORLD_QUERIES = 10
"""With fewer, a tenth of them is none."""

# A file's graphs are hashed into ten buckets. These say which of them each split takes.
_Buckets = Mapping[Split, Sequence[int]]
_ALL_BUCKETS = range(10)
_TRAIN_FILE_ALONE: _Buckets = {"train": range(2, 10), "val": [1], "test": [0]}
_TRAIN_FILE_BESIDE_TEST_FILE: _Buckets = {"train": [0, *range(2, 10)], "val": [1]}
_TEST_FILE_HALVED: _Buckets = {"val": [0, 2, 4, 6, 8], "test": [1, 3, 5, 7, 9]}
_TEST_FILE_ALSO_TRAINED_ON: _Buckets = {"val": [8], "test": [1, 3, 5, 7, 9], "train": [0, 2, 4, 6]}


class Pool(NamedTuple):
    """The examples of one split. Their order is random but fixed, so the first are a fair sample."""

    rows: numpy.ndarray
    """The number of each example, to be passed to `example`."""
    marks: Hashes
    """The hash of each example."""
    example: Callable[[int], Example]

    def without(self, hashes: Hashes) -> "Pool":
        kept = ~numpy.isin(self.marks, hashes)
        return Pool(self.rows[kept], self.marks[kept], self.example)


Pools = dict[Split, Pool]


def file_pools(
    task: Task,
    files: Mapping[str, ExampleFile],
    seen: Hashes,
    edge_order: str | None,
    must_train: bool,
) -> Pools:
    """Returns the pools that a train file, a test file or both give.

    `seen` holds the hashes of what earlier runs trained the model on. An `edge_order` lists each graph's
    edges anew. With `must_train` there are no graphs to sample, so a lone test file is trained on too.
    """

    def divide(file: ExampleFile, buckets_of_splits: _Buckets) -> Pools:
        return {
            split: _file_pool(task, file, buckets, edge_order)
            for split, buckets in buckets_of_splits.items()
        }

    if "test_file" not in files:
        return divide(files["train_file"], _TRAIN_FILE_ALONE)
    test_file = files["test_file"]
    if "train_file" not in files:
        return divide(test_file, _TEST_FILE_ALSO_TRAINED_ON if must_train else _TEST_FILE_HALVED)

    pools = divide(files["train_file"], _TRAIN_FILE_BESIDE_TEST_FILE)
    pools["val"] = pools["val"].without(test_file.marks)
    if len(pools["val"].without(seen).rows) == 0:
        # The train file has nothing left to validate on, so half of the test file serves.
        return divide(test_file, _TEST_FILE_HALVED) | {"train": pools["train"]}
    return pools | divide(test_file, {"test": _ALL_BUCKETS})


def _file_pool(
    task: Task, file: ExampleFile, buckets: Sequence[int], edge_order: str | None
) -> Pool:
    """Returns a pool of the file's examples in those buckets."""

    def example(row: int) -> Example:
        as_in_file = file.example(task, row)
        if not edge_order:
            return as_in_file
        return reordered(task, as_in_file, edge_order, random.Random(int(row)))

    rows = numpy.flatnonzero(numpy.isin(file.tenths, buckets))
    rows = numpy.random.default_rng(0).permutation(rows)
    return Pool(rows, file.marks[rows], example)


def world_pools(task: Task) -> Pools:
    """Returns pools of all the queries about the world, with a tenth each for validation and test."""
    no_edges = Graph((), task.graphs.directed)
    allowed_queries = {split: set(task.queries(no_edges, split)) for split in SPLITS}
    queries = sorted(set().union(*allowed_queries.values()))
    random.Random("splits").shuffle(queries)
    hashes = numpy.array([split_hash(no_edges, query) for query in queries], numpy.uint64)

    def example(row: int) -> Example:
        return task.solved(task.example(no_edges, queries[row]), random.Random(int(row)))

    pools = {}
    for split, allowed in allowed_queries.items():
        # The queries are shuffled, so a row's number can stand in for a hash. It gives exact shares.
        rows = [
            row for row, query in enumerate(queries) if split_of(row) == split and query in allowed
        ]
        if not rows or len(queries) < _MIN_WORLD_QUERIES:
            raise GraphmechError(f"the world has too few queries to split; {task.no_query_hint}")
        pools[split] = Pool(numpy.array(rows), hashes[rows], example)
    return pools


def without_leaks(pools: Mapping[Split, Pool], seen: Hashes) -> Pools:
    """Returns the pools with no example that is both trained and tested on. Raises if one is left empty.

    Training loses what validation or test has, and those two lose what was `seen` in earlier training.
    """
    held_out = [pool.marks for split, pool in pools.items() if split != "train"]
    cleaned: Pools = {}
    for split, pool in pools.items():
        if len(pool.rows) == 0:
            raise GraphmechError(
                f"the data files leave no example with a right answer for the {split} split; give "
                "more distinct graphs, and check graph.directed and the format"
            )
        cleaned[split] = pool.without(numpy.concatenate(held_out) if split == "train" else seen)
        if len(cleaned[split].rows) == 0:
            raise GraphmechError(
                f"every example for the {split} split would be both trained on and measured; give a "
                "data.test_file whose graphs, or queries if it lists no edges, training does not have"
            )
    return cleaned


def remarks_on(files: Mapping[str, ExampleFile], seen: Hashes) -> list[str]:
    """Returns messages that tell the user what became of each file's examples."""
    remarks = []
    for key, file in files.items():
        wrong, not_best, unanswerable = file.counts.tolist()
        remark = (
            f"data.{key}: {len(file.marks):,} examples are used. Given answers that are wrong for their "
            f"graph: {wrong:,}; right, but not the best: {not_best:,}. A best answer takes the place of "
            f"those. Left out, since no right answer exists: {unanswerable:,}."
        )
        trained_on = int(numpy.isin(file.marks, seen).sum())
        if trained_on:
            remark += f" Not measured, since the model was trained on them before: {trained_on:,}."
        remarks.append(remark)

    if len(files) == len(FILE_KEYS):
        train_hashes = files["train_file"].marks
        test_hashes = files["test_file"].marks
        shared_graphs = len(numpy.intersect1d(train_hashes, test_hashes))
        affected = int(numpy.isin(test_hashes, train_hashes).sum())
        remarks.append(
            f"Graphs that occur in both files: {shared_graphs:,}, behind {affected:,} of the test "
            "examples. None is both trained on and measured."
        )
    return remarks
