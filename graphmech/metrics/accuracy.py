"""Accuracy under greedy decoding, with the chance levels that go beside it."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from graphmech.graphs.graph import Graph
from graphmech.metrics.tally import Scalars, Tally, ratio
from graphmech.models.decoding import MlpHook, greedy_decode
from graphmech.models.gpt import GPT
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import END

MAX_ANSWER_NODES = 24
_LEVELS = 32


def answer(
    model: GPT, task: Task, examples: Sequence[Example], replace_mlp: MlpHook | None = None
) -> list[Example]:
    """The examples with the model's answers in place of their own."""
    limits = [max_new_tokens_for(task, example) for example in examples]
    prompts = [example.prompt for example in examples]
    written = greedy_decode(model, prompts, max(limits, default=0), replace_mlp)
    return [
        replace(example, answer=tokens[:limit])
        for example, tokens, limit in zip(examples, written, limits, strict=True)
    ]


def max_new_tokens_for(task: Task, reference: Example) -> int:
    return max(MAX_ANSWER_NODES * task.node_width + 1, 2 * len(reference.answer))


def is_right(task: Task, example: Example) -> bool:
    return task.grade(example)[task.headline]


def share_right(task: Task, answered: Sequence[Example], grade: str | None = None) -> float | None:
    return ratio(sum(task.grade(one)[grade or task.headline] for one in answered), len(answered))


def without_edges(task: Task, example: Example) -> Example:
    return task.example(Graph((), example.graph.directed), example.query, example.answer)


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
        self, model: GPT, examples: Sequence[Example], answered: Sequence[Example] | None = None
    ) -> None:
        """Decode and update. `answered` saves the decoding, where the model's answers are at hand."""
        task = self.task
        bare = [without_edges(task, one) for one in examples] if self.walks else []
        self.update(answered or answer(model, task, examples), answer(model, task, bare))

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
                figures[f"task/{ending}"], figures[f"examples/{ending}"] = (
                    ratio(right, asked),
                    int(asked),
                )
                if task.strictest != task.headline:
                    figures[f"{task.strictest}/{ending}"] = ratio(best, asked)
        return {f"accuracy/{name}": value for name, value in figures.items()}


def _random_walk_exists(task: Task, example: Example) -> float:
    """The score of a walker that goes from start to goal by as many nodes as the model, at random."""
    start, goal = example.query.nodes
    written = task.read_nodes(tuple(token for token in example.answer if token != END)) or []
    between, walks = max(0, len(written) - 2), 8
    rng = random.Random(f"{start}/{goal}/{between}")
    paths = ([start, *rng.choices(range(task.world.size), k=between), goal] for _ in range(walks))
    known = task.world.graph.index
    return sum(all(edge in known for edge in pairwise(path)) for path in paths) / walks
