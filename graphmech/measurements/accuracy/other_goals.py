"""Pairs of questions about one graph that share their start, and need different first steps.

In `1 2 | 2 3 | 1 4 | 4 5`, the path from 1 to 3 goes first to 2, and the path from 1 to 5 goes first
to 4. A test asks the model for the goal 3, but hands it the scratchpad or the thought that belongs to
the goal 5. If the model then *turns* to 4, its answer rests on what it was handed.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

from graphmech.measurements import mean_of
from graphmech.tasks import Example, Task, Tokens
from graphmech.tasks.first_step import before_the_first_step


class GoalPair(NamedTuple):
    """Two examples that differ in their goal. Both answers stop just before the path's first step."""

    original: Example
    other: Example
    steps_to_other: Tokens
    """The next tokens that lead to the other goal. None of them is right for the original."""
    other_distance: int
    """How many edges the other goal lies from the start."""


def goal_pairs(task: Task, examples: Sequence[Example], rng: random.Random) -> list[GoalPair]:
    """Returns a pair for each example whose graph has a suitable other goal."""
    pairs = [_pair_with_other_goal(task, example, rng) for example in examples]
    return [pair for pair in pairs if pair is not None]


def _pair_with_other_goal(task: Task, example: Example, rng: random.Random) -> GoalPair | None:
    """Returns the pair whose other goal is most nearly as far as the example's, if there is any."""
    original, steps_to_original = before_the_first_step(task, example)
    graph = example.graph
    start = example.query.nodes[0]
    queries = [query for query in task.queries(graph, "test") if query.nodes[0] == start]
    candidates = [task.example(graph, query) for query in queries]
    distance = task.difficulty(example)
    candidates.sort(key=lambda candidate: abs(task.difficulty(candidate) - distance))
    for candidate in candidates:
        other, steps_to_other = before_the_first_step(task, task.solved(candidate, rng))
        if (
            steps_to_original
            and steps_to_other
            and set(steps_to_original).isdisjoint(steps_to_other)
        ):
            return GoalPair(original, other, steps_to_other, task.difficulty(candidate))
    return None


def share_turned(pairs: Sequence[GoalPair], top_tokens: Sequence[int]) -> float | None:
    """Returns the share of pairs in which the model's next token leads to the other goal."""
    return mean_of(
        token in pair.steps_to_other for pair, token in zip(pairs, top_tokens, strict=True)
    )
