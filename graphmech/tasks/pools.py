"""Finite supplies of examples: those of files, and the world's queries where no edges are listed.

Nothing that is measured may be trained on. Examples are told apart by their `mark`.
"""

import random
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import SPLITS, Split, split_of
from graphmech.tasks.altered import reordered
from graphmech.tasks.example import Example, Marks, mark_of
from graphmech.tasks.example_files import ExampleFile
from graphmech.tasks.task import Task

FILE_KEYS = ("train_file", "test_file")
_FEWEST_QUERIES = 10


class Pool(NamedTuple):
    """In a fixed random order, so that its first examples are a fair sample."""

    rows: numpy.ndarray
    marks: Marks
    example: Callable[[int], Example]

    def without(self, marks: Marks) -> "Pool":
        kept = ~numpy.isin(self.marks, marks)
        return Pool(self.rows[kept], self.marks[kept], self.example)


Pools = dict[Split, Pool]


def file_pools(
    task: Task, files: Mapping[str, ExampleFile], seen: Marks, order: str | None, must_train: bool
) -> Pools:
    """Parts the files' graphs by tenths. `seen` is what the model was trained on before this run.

    With `must_train` there is no other supply, so even a test file alone gives training examples.
    """

    def part(file: ExampleFile, *tenths: int) -> Pool:
        def example(row: int) -> Example:
            listed = file.example(task, row)
            return reordered(task, listed, order, random.Random(int(row))) if order else listed

        chosen = numpy.flatnonzero(numpy.isin(file.tenths, tenths))
        rows = numpy.random.default_rng(0).permutation(chosen)
        return Pool(rows, file.marks[rows], example)

    train, test = map(files.get, FILE_KEYS)
    if test is None:
        assert train is not None
        return {"train": part(train, *range(2, 10)), "val": part(train, 1), "test": part(train, 0)}
    halves: Pools = {"val": part(test, *range(0, 10, 2)), "test": part(test, *range(1, 10, 2))}
    if train is None:
        to_train: Pools = {"train": part(test, 0, 2, 4, 6), "val": part(test, 8)}
        return halves | to_train if must_train else halves
    training, validation = part(train, 0, *range(2, 10)), part(train, 1).without(test.marks)
    if not len(validation.without(seen).rows):  # all of it is tested on, or was trained on
        return halves | {"train": training}
    return {"train": training, "val": validation, "test": part(test, *range(10))}


def kept_apart(pools: Mapping[Split, Pool], seen: Marks) -> Pools:
    """Training gives up what is measured, and measuring gives up what was `seen` in training before."""
    measured = [pool.marks for split, pool in pools.items() if split != "train"]
    apart = {
        split: pool.without(numpy.concatenate(measured) if split == "train" else seen)
        for split, pool in pools.items()
    }
    for split in (split for split, pool in apart.items() if not len(pool.rows)):
        if not len(pools[split].rows):
            raise GraphmechError(
                f"the data files leave no example with a right answer for the {split} split; give "
                "more distinct graphs, and check graph.directed and the format"
            )
        raise GraphmechError(
            f"every example for the {split} split would be both trained on and measured; give a "
            "data.test_file whose graphs, or queries if it lists no edges, training does not have"
        )
    return apart


def remarks_on(files: Mapping[str, ExampleFile], seen: Marks) -> list[str]:
    said = []
    for key, file in files.items():
        wrong, detours, unanswerable = file.counts.tolist()
        said.append(
            f"data.{key}: {len(file.marks):,} examples are used. Given answers that are wrong for their "
            f"graph: {wrong:,}; right, but not the best: {detours:,}. A best answer takes the place of "
            f"those. Left out, since no right answer exists: {unanswerable:,}."
        )
        if known := int(numpy.isin(file.marks, seen).sum()):
            said[-1] += f" Not measured, since the model was trained on them before: {known:,}."
    if len(files) == 2:
        train, test = (files[key].marks for key in FILE_KEYS)
        shared, again = len(numpy.intersect1d(train, test)), int(numpy.isin(test, train).sum())
        said.append(
            f"Graphs that occur in both files: {shared:,}, behind {again:,} of the test examples. "
            "None is both trained on and measured."
        )
    return said


def world_pools(task: Task) -> Pools:
    """A tenth of the queries each for validation and test."""
    nothing = Graph((), task.graphs.directed)
    asked = {split: set(task.queries(nothing, split)) for split in SPLITS}
    everything = sorted(set().union(*asked.values()))
    random.Random("splits").shuffle(everything)
    marks = numpy.array([mark_of(nothing, query) for query in everything], numpy.uint64)

    def example(row: int) -> Example:
        return task.solved(task.example(nothing, everything[row]), random.Random(int(row)))

    pools = {}
    for split, allowed in asked.items():
        own = (row for row in range(len(everything)) if split_of(row) == split)
        rows = [row for row in own if everything[row] in allowed]
        if not rows or len(everything) < _FEWEST_QUERIES:
            raise GraphmechError(f"the world has too few queries to split; {task.no_query_hint}")
        pools[split] = Pool(numpy.array(rows), marks[rows], example)
    return pools
