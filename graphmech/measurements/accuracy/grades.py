"""Accuracy under greedy decoding, with the chance levels that go beside it.

A grade is one of a task's criteria for a right answer. A path passes "local" if the prompt lists its
edges, "shortest" if no such path is shorter, and "exist" if the world has its edges, listed or not.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from graphmech.graphs.graph import Edge, Graph
from graphmech.measurements.tally import Scalars, mean_of, ratio
from graphmech.models import Reasoner
from graphmech.tasks import Example, Task

_MAX_DIFFICULTY = 31
"""Harder examples are counted with those of this difficulty, which limits the number of metrics."""
_RANDOM_PATHS = 8
"""How many random paths estimate the chance level of one example."""


def share_right(task: Task, answered: Sequence[Example], grade: str | None = None) -> float | None:
    """Returns the share of answers that pass a grade, which by default is the task's headline one."""
    grade = grade or task.headline
    right = sum(task.grade(example)[grade] for example in answered)
    return ratio(right, len(answered))


def accuracies(task: Task, answered: Sequence[Example]) -> Scalars:
    """Returns the accuracy under each grade, over all the answers and by difficulty.

    For example: `{"task": 0.9, "shortest": 0.8, "examples": 200, "task/hops_3": 0.7, ...}`, where
    "task" is the headline grade.
    """
    metrics: Scalars = {"task": share_right(task, answered)}
    for grade in task.grades:
        metrics[grade] = share_right(task, answered, grade)
    metrics["examples"] = len(answered)

    by_difficulty = defaultdict(list)
    for example in answered:
        by_difficulty[min(task.difficulty(example), _MAX_DIFFICULTY)].append(example)
    for difficulty, examples in sorted(by_difficulty.items()):
        suffix = f"{task.difficulty_name}_{difficulty}"
        metrics[f"task/{suffix}"] = share_right(task, examples)
        metrics[f"examples/{suffix}"] = len(examples)
        if task.strictest != task.headline:
            metrics[f"{task.strictest}/{suffix}"] = share_right(task, examples, task.strictest)
    return metrics


def from_memory(
    reasoner: Reasoner, references: Sequence[Example], answered: Sequence[Example]
) -> Scalars:
    """Returns how well the model finds paths in its world when the prompt lists no edges.

    That accuracy is called "global". With it come its chance level, and the number of edges in the
    longest loop-free path through the world that the model wrote, with or without listed edges.
    """
    task = reasoner.task
    no_edges = Graph((), task.graphs.directed)
    prompts = [task.example(no_edges, example.query, example.answer) for example in references]
    recalled = reasoner.with_answers(prompts)

    all_answers = [*answered, *recalled]
    paths = [task.walked(example) for example in all_answers if task.grade(example)["exist"]]
    return {
        "global": share_right(task, recalled, "exist"),
        "global_chance": mean_of(_chance_of_random_nodes(task, example) for example in recalled),
        "longest_path": max((len(path) for path in paths if _is_loop_free(path)), default=None),
    }


def _is_loop_free(path: Sequence[Edge]) -> bool:
    """Tells whether a path visits no node twice, in which case it has more nodes than edges."""
    nodes = {node for edge in path for node in edge}
    return len(nodes) > len(path)


def _chance_of_random_nodes(task: Task, answered: Example) -> float:
    """Returns how often random nodes between the start and the goal happen to be a path in the world.

    This is the chance level of the grade "exist". As many nodes are drawn as the model wrote, from all
    the world's nodes. Reports call this a random walker, but unlike that of `depth.py` it follows no edges.
    """
    start, goal = answered.query.nodes
    inner_count = max(0, len(task.walked(answered)) - 1)
    rng = random.Random(f"{start}/{goal}/{inner_count}")
    world_edges = task.world.graph.index
    existing = 0
    for _ in range(_RANDOM_PATHS):
        path = [start, *rng.choices(range(task.world.size), k=inner_count), goal]
        if all(edge in world_edges for edge in pairwise(path)):
            existing += 1
    return existing / _RANDOM_PATHS
