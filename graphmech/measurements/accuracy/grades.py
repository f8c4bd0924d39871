"""Accuracy under greedy decoding, with the chance levels that go beside it."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, pairwise

from graphmech.graphs.graph import Graph
from graphmech.measurements.tally import Scalars, mean_of, ratio
from graphmech.models import Reasoner
from graphmech.tasks import Example, Task

_HIGHEST_LEVEL = 31


def share_right(task: Task, answered: Sequence[Example], grade: str | None = None) -> float | None:
    right = sum(task.grade(example)[grade or task.headline] for example in answered)
    return ratio(right, len(answered))


def accuracies(task: Task, answered: Sequence[Example]) -> Scalars:
    """Every grade, over all the answers and by difficulty, as in `{"task/hops_3": 0.9, ...}`."""
    figures: Scalars = {"task": share_right(task, answered)}
    figures |= {grade: share_right(task, answered, grade) for grade in task.grades}
    figures["examples"], by_level = len(answered), defaultdict(list)
    for example in answered:
        by_level[min(task.difficulty(example), _HIGHEST_LEVEL)].append(example)
    for level, examples in sorted(by_level.items()):
        ending = f"{task.difficulty_name}_{level}"
        figures[f"task/{ending}"] = share_right(task, examples)
        figures[f"examples/{ending}"] = len(examples)
        if task.strictest != task.headline:
            figures[f"{task.strictest}/{ending}"] = share_right(task, examples, task.strictest)
    return figures


def from_memory(
    reasoner: Reasoner, references: Sequence[Example], answered: Sequence[Example]
) -> Scalars:
    """For paths in a world: Global, which asks with no edge list, and the longest path."""
    task, nothing = reasoner.task, Graph((), reasoner.task.graphs.directed)
    bare = [task.example(nothing, reference.query, reference.answer) for reference in references]
    unprompted = reasoner.with_answers(bare)
    paths = (task.walked(one) for one in (*answered, *unprompted) if task.grade(one)["exist"])
    return {
        "global": share_right(task, unprompted, "exist"),
        "global_chance": mean_of(_random_walk_exists(task, example) for example in unprompted),
        "longest_path": max((len(p) for p in paths if len({*chain(*p)}) > len(p)), default=None),
    }


def _random_walk_exists(task: Task, example: Example) -> float:
    """The score of a walker that goes from start to goal by as many nodes as the model, at random."""
    start, goal = example.query.nodes
    between, walks = max(0, len(task.walked(example)) - 1), 8
    rng = random.Random(f"{start}/{goal}/{between}")
    paths = ([start, *rng.choices(range(task.world.size), k=between), goal] for _ in range(walks))
    known = task.world.graph.index
    return sum(all(edge in known for edge in pairwise(path)) for path in paths) / walks
