"""Finite supplies of examples: those of files, and the world's queries where no edges are listed."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import SPLITS, Split
from graphmech.tasks.example import Example
from graphmech.tasks.example_files import ExampleFile
from graphmech.tasks.task import Task

FILE_KEYS = ("train_file", "test_file")
_FEWEST_QUERIES = 10


class Pool(NamedTuple):
    """In a fixed random order, so that its first examples are a fair sample."""

    rows: Sequence[int]
    example: Callable[[int], Example]


def _of_file(task: Task, file: ExampleFile, chosen: numpy.ndarray) -> Pool:
    rows = numpy.random.default_rng(0).permutation(numpy.flatnonzero(chosen)).tolist()
    return Pool(rows, lambda row: file.example(task, row))


def file_pools(task: Task, files: Mapping[str, ExampleFile], can_sample: bool) -> dict[Split, Pool]:
    """Examples that share a graph stay in one split, unless the files themselves part them."""
    train, test = map(files.get, FILE_KEYS)
    if train is None:
        assert test is not None
        half = test.marks % 2 == 0
        pools: dict[Split, Pool] = {
            "val": _of_file(task, test, half),
            "test": _of_file(task, test, ~half),
        }
        pools |= {} if can_sample else {"train": pools["val"]}
    else:
        tenth = train.marks % 10
        pools = {"val": _of_file(task, train, tenth == 1)}
        pools["train"] = _of_file(task, train, (tenth != 1) & ((tenth != 0) | (test is not None)))
        pools["test"] = (
            _of_file(task, test, test.starts[1:] > 0) if test else _of_file(task, train, tenth == 0)
        )
    for split in (split for split, pool in pools.items() if not pool.rows):
        raise GraphmechError(
            f"the data files leave no example with a right answer for the {split} split; give more "
            "distinct graphs, and check graph.directed and the format"
        )
    return pools


def remarks_on(files: Mapping[str, ExampleFile]) -> list[str]:
    said = []
    for key, file in files.items():
        wrong, detours, unanswerable = file.counts.tolist()
        said.append(
            f"data.{key}: {len(file.marks):,} examples are used. Given answers that are wrong for their "
            f"graph: {wrong:,}; right, but not the best: {detours:,}. A best answer takes the place of "
            f"those. Left out, since no right answer exists: {unanswerable:,}."
        )
    if len(files) == 2:
        train, test = (files[key].marks for key in FILE_KEYS)
        shared, again = len(numpy.intersect1d(train, test)), int(numpy.isin(test, train).sum())
        said.append(
            f"Graphs that occur in both files: {shared:,}, behind {again:,} of the test examples."
        )
    return said


def world_pools(task: Task) -> dict[Split, Pool]:
    """A tenth of the queries each for validation and test."""
    nothing, asked = Graph((), task.graphs.directed), {}
    for split in SPLITS:
        asked[split] = task.queries(nothing, split)
    everything = sorted({query for queries in asked.values() for query in queries})
    random.Random("splits").shuffle(everything)
    split_of = {
        query: ("test", "val", "train")[min(n % 10, 2)] for n, query in enumerate(everything)
    }

    def example(row: int) -> Example:
        return task.solved(task.example(nothing, everything[row]), random.Random(row))

    pools = {}
    for split, queries in asked.items():
        allowed = set(queries)
        rows = [n for n, one in enumerate(everything) if split_of[one] == split and one in allowed]
        if not rows or len(everything) < _FEWEST_QUERIES:
            raise GraphmechError(f"the world has too few queries to split; {task.no_query_hint}")
        pools[split] = Pool(rows, example)
    return pools
