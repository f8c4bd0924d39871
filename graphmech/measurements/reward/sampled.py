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
"""For each prompt."""
KS = (1, 2, 4, 8, 16)


def pass_at(k: int, right_counts: Sequence[int]) -> float:
    """Returns the chance that k of a prompt's samples hold a right one, as Chen et al. 2021 estimate it."""
    return fmean(1 - comb(SAMPLES - right, k) / comb(SAMPLES, k) for right in right_counts)


def right_samples(reasoner: Reasoner, references: Sequence[Example], seed: int) -> list[int]:
    """Returns, for each prompt, how many of the model's sampled answers are right."""
    repeated = [reference for reference in references for _ in range(SAMPLES)]
    answers = reasoner.with_answers(repeated, sampling=Sampling.seeded(1.0, seed))
    is_right = list(map(reasoner.task.is_right, answers))
    return [sum(is_right[first : first + SAMPLES]) for first in range(0, len(is_right), SAMPLES)]


def right_guesses(
    task: Task, references: Sequence[Example], others: Sequence[Example], rng: random.Random
) -> list[int]:
    """Does the same for a guesser, who walks listed edges at random or else copies one of `others`."""
    plain = task.plain

    def is_guessed(reference: Example) -> bool:
        if not (isinstance(plain, PathTask) and plain.writes_whole_path):
            return task.is_right(replace(reference, answer=rng.choice(others).answer))
        asked = task.as_plain(reference)
        walked = plain.as_walked(asked)
        start, goal = walked.query.nodes
        path = _random_walk(walked.graph, start, goal, rng)
        return plain.is_right(replace(asked, answer=(*plain.write_nodes(path), END)))

    return [sum(is_guessed(reference) for _ in range(SAMPLES)) for reference in references]


def _random_walk(graph: Graph, start: int, goal: int, rng: random.Random) -> list[int]:
    """It never goes back to a node, and takes the goal whenever that is next."""
    path = [start]
    while path[-1] != goal:
        onward = [node for node in graph.successors.get(path[-1], ()) if node not in path]
        if not onward:
            break
        path.append(goal if goal in onward else rng.choice(onward))
    return path
