"""Pairs of questions about one graph that share their start, and part at the path's first step.

A model is handed what it worked out for the other goal. If it then turns towards that goal, its
answer rests on what it was handed.
"""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphmech.tasks import Example, Task, Tokens
from graphmech.tasks.first_step import before_the_first_step


class OtherGoal(NamedTuple):
    """Both examples end just before their path's first step."""

    own: Example
    other: Example
    towards_other: Tokens
    """The steps that lead to the other goal. None of them leads to the example's own."""
    look_ahead: int
    """How many edges the other goal lies from the start."""


def other_goals(task: Task, examples: Sequence[Example], rng: random.Random) -> Iterator[OtherGoal]:
    """Yields a pair for each example that has one. The other goal lies as nearly as far as can be."""
    for example in examples:
        own, towards_own = before_the_first_step(task, example)
        graph, start = example.graph, example.query.nodes[0]
        from_the_start = (query for query in task.queries(graph, "test") if query.nodes[0] == start)
        candidates = [task.example(graph, query) for query in from_the_start]
        distance = task.difficulty(example)
        candidates.sort(key=lambda candidate: abs(task.difficulty(candidate) - distance))
        for candidate in candidates:
            other, towards_other = before_the_first_step(task, task.solved(candidate, rng))
            if towards_own and towards_other and set(towards_own).isdisjoint(towards_other):
                yield OtherGoal(own, other, towards_other, task.difficulty(candidate))
                break
