"""Accuracy under greedy decoding, with the chance levels that go beside it."""

import random
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from graphmech.graphs.graph import Graph
from graphmech.measurements.tally import Scalars, Tally, ratio
from graphmech.models.reasoner import Reasoner
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task

_LEVELS = 32


def share_right(task: Task, answered: Sequence[Example], grade: str | None = None) -> float | None:
    return ratio(sum(task.grade(one)[grade or task.headline] for one in answered), len(answered))


class AccuracyTally(Tally):
    """Every grade of the task, and for paths in a world also Global and the longest path."""

    right: Tensor
    by_level: Tensor
    unprompted: Tensor
    longest: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(right=(len(task.grades),), by_level=(_LEVELS, 3), unprompted=(3,))
        self.add_state("longest", torch.zeros(()), "max")
        self.task, self.walks = task, task.answers_are_paths and task.has_world

    def measure(
        self, reasoner: Reasoner, examples: Sequence[Example], answered: Sequence[Example] = ()
    ) -> None:
        """Decode and update. `answered` saves the decoding, where the model's answers are at hand."""
        nothing = Graph((), self.task.graphs.directed)
        bare = [self.task.example(nothing, one.query, one.answer) for one in examples if self.walks]
        self.update(answered or reasoner.with_answers(examples), reasoner.with_answers(bare))

    def update(self, answered: Sequence[Example], unprompted: Sequence[Example] = ()) -> None:
        """`unprompted` holds answers to the queries alone, with no edge list."""
        task = self.task
        for example in answered:
            grades = task.grade(example)
            self.right += torch.tensor([grades[name] for name in task.grades])
            level = min(task.difficulty(example), _LEVELS - 1)
            self.by_level[level] += torch.tensor(
                [grades[task.headline], grades[task.strictest], True]
            )
        if not self.walks:
            return
        for example in unprompted:
            walked = _random_walk_exists(task, example)
            self.unprompted += torch.tensor([task.grade(example)["exist"], walked, True])
        for example in (*answered, *unprompted):
            path = task.path_of(example)
            if path and len(set(path)) == len(path) and task.grade(example)["exist"]:
                self.longest = self.longest.clamp(min=len(path) - 1)

    def compute(self) -> Scalars:
        task, count = self.task, self.by_level[:, 2].sum()
        grades = {name: ratio(n, count) for name, n in zip(task.grades, self.right, strict=True)}
        figures = {"task": grades[task.headline], **grades, "examples": int(count)}
        if self.walks:
            right, walked, asked = self.unprompted
            figures["global"], figures["global_chance"] = ratio(right, asked), ratio(walked, asked)
            figures["longest_path"] = int(self.longest) or None
        for level, (right, best, asked) in enumerate(self.by_level):
            if asked:
                ending = f"{task.difficulty_name}_{level}"
                figures[f"task/{ending}"] = ratio(right, asked)
                figures[f"examples/{ending}"] = int(asked)
                if task.strictest != task.headline:
                    figures[f"{task.strictest}/{ending}"] = ratio(best, asked)
        return {f"accuracy/{name}": value for name, value in figures.items()}


def _random_walk_exists(task: Task, example: Example) -> float:
    """The score of a walker that goes from start to goal by as many nodes as the model, at random."""
    start, goal = example.query.nodes
    between, walks = max(0, len(task.written_nodes(example)) - 2), 8
    rng = random.Random(f"{start}/{goal}/{between}")
    paths = ([start, *rng.choices(range(task.world.size), k=between), goal] for _ in range(walks))
    known = task.world.graph.index
    return sum(all(edge in known for edge in pairwise(path)) for path in paths) / walks
