"""Where an answer first left the best ones, and how."""

from typing import NamedTuple

from graphmech.tasks.example import Example
from graphmech.tasks.path import PathTask
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import END


class Mistake(NamedTuple):
    first_wrong_step: int
    """A path's steps are its nodes, and step 0 copies the start. Other answers' are their tokens."""
    edges_left: int | None
    """On a shortest path, from the node before that step."""
    error: str


def first_mistake(task: Task, answered: Example) -> Mistake | None:
    """None for a best answer, and for a query that has no answer."""
    if task.grade(answered)[task.strictest] or not task.has_answer(answered):
        return None
    if isinstance(task, PathTask):
        return _along_path(task, task.as_walked(answered))
    if (place := task.first_slip(answered)) is None:
        return None
    return Mistake(place, None, "early end" if answered.answer[place:] == (END,) else "wrong token")


def _along_path(task: PathTask, answered: Example) -> Mistake:
    (start, goal), graph, width = answered.query.nodes, answered.graph, task.node_width
    distances, here = graph.distances_to(goal), None
    for step, at in enumerate(range(0, len(answered.answer), width)):
        written = answered.answer[at : at + width]
        node, left = task.node_of.get(written), distances[start if here is None else here]
        if here == goal:
            error = "passed the goal"
        elif node is None:
            error = "early end" if written[0] == END else "not a node"
        elif here is None:
            error = "" if node == start else "wrong start"
        elif (here, node) not in graph.index:
            error = "unlisted edge"
        else:
            error = "dead end" if node not in distances else "detour" * (distances[node] >= left)
        if error:
            return Mistake(step, left, error)
        here = node
    return Mistake(
        len(answered.answer) // width, distances[start if here is None else here], "no end"
    )
