"""pass@k: how often at least one of k sampled answers is right, for a model and for a guesser.

With two or three ways out of the start, a few guesses nearly always hold the right one. So a high
pass@k says nothing until it is set beside the guesser's.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from math import comb
from statistics import fmean

from graphmech.graphs.graph import Graph
from graphmech.models import Reasoner
from graphmech.models.decoding import Sampling
from graphmech.tasks import Example, Task
from graphmech.tasks.path import PathTask
from graphmech.tasks.vocab import END

SAMPLES = 16
"""How many answers are sampled, or guessed, for each prompt."""
K_VALUES = (1, 2, 4, 8, 16)
_TEMPERATURE = 1.0


def pass_at(k: int, right_counts: Sequence[int]) -> float:
    """Returns the chance that k of a prompt's samples hold a right one, as Chen et al. 2021 estimate it.

    `right_counts` says, for each prompt, how many of its `SAMPLES` answers are right.
    """
    return fmean(1 - comb(SAMPLES - right, k) / comb(SAMPLES, k) for right in right_counts)


def right_samples(reasoner: Reasoner, references: Sequence[Example], seed: int) -> list[int]:
    """Returns, for each prompt, how many of the model's sampled answers are right."""
    repeated = [reference for reference in references for _ in range(SAMPLES)]
    answered = reasoner.with_answers(repeated, sampling=Sampling.seeded(_TEMPERATURE, seed))
    is_right = [reasoner.task.is_right(example) for example in answered]
    return [sum(is_right[first : first + SAMPLES]) for first in range(0, len(is_right), SAMPLES)]


def right_guesses(
    task: Task, references: Sequence[Example], others: Sequence[Example], rng: random.Random
) -> list[int]:
    """Returns, for each prompt, how many of a guesser's answers are right.

    The guesser walks listed edges at random. If the answer is no path, it copies that of one of `others`.
    """
    return [
        sum(_guesses_rightly(task, reference, others, rng) for _ in range(SAMPLES))
        for reference in references
    ]


def _guesses_rightly(
    task: Task, reference: Example, others: Sequence[Example], rng: random.Random
) -> bool:
    """Makes one guess, and tells whether it is right."""
    plain_task = task.plain  # the task without its scratchpad or its prompt format
    if not isinstance(plain_task, PathTask) or not plain_task.writes_whole_path:
        return task.is_right(replace(reference, answer=rng.choice(others).answer))
    plain_example = task.as_plain(reference)
    walked = plain_task.as_walked(plain_example)  # reversed, if paths are written from the goal
    start, goal = walked.query.nodes
    path = _random_walk(walked.graph, start, goal, rng)
    answer = (*plain_task.write_nodes(path), END)
    return plain_task.is_right(replace(plain_example, answer=answer))


def _random_walk(graph: Graph, start: int, goal: int, rng: random.Random) -> list[int]:
    """Returns a walk that never goes back to a node, and takes the goal whenever that is next."""
    path = [start]
    while path[-1] != goal:
        unvisited = [node for node in graph.successors.get(path[-1], ()) if node not in path]
        if not unvisited:
            break
        path.append(goal if goal in unvisited else rng.choice(unvisited))
    return path
