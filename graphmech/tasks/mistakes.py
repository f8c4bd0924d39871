"""Where an answer first left the best ones, and how."""

from dataclasses import replace
from typing import NamedTuple

from graphmech.graphs.graph import Edge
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
    if isinstance(task.plain, PathTask):
        return _along_path(task.plain, task.plain.as_walked(task.as_plain(answered)))
    if (place := task.first_slip(answered)) is None:
        return None
    return Mistake(
        place, None, "early end" if answered.answer[place:] == task.end else "wrong token"
    )


class Slip(NamedTuple):
    """The token that made an answer wrong. A detour is none."""

    kind: str
    why: str
    edge: Edge | None = None
    """That the answer walked with it."""


def explain_slip(task: Task, answered: Example) -> Slip | None:
    if (place := task.first_slip(answered)) is None:
        return None
    if task.plain is not task:
        plain = explain_slip(task.plain, task.as_plain(answered))
        said = task.vocab.words[answered.answer[place]]
        if plain and plain.kind != "wrong token":
            return plain
        return Slip("wrong token", f"token {place + 1} is {said}")
    answer, width, graph = answered.answer, task.node_width, answered.graph
    whole = place - place % width * task.answers_are_paths
    options = {
        one: task.node_text(node)
        for node, one in enumerate(task.node_tokens)
        if node in graph.nodes
    }
    options |= {
        (one,): word for one, word in enumerate(task.vocab.words) if task.vocab.is_keyword(one)
    }
    tried = (
        (replace(answered, answer=answer[:whole] + one), text) for one, text in options.items()
    )
    right = [text for one, text in tried if task.is_right(one) or task.can_be_right(one)]
    instead = f"; {' or '.join(right[:3])} would be right" * bool(right)
    nodes = task.written_nodes(replace(answered, answer=answer[: whole + width]))
    if not task.answers_are_paths or len(nodes) < 2 or len(nodes) * width <= whole:
        said = task.vocab.decode(answer[place : place + 1])
        if answer[place:] == task.end and task.answers_are_paths and nodes:
            return Slip("early end", f"it ends at {task.node_text(nodes[-1])}{instead}")
        return Slip("wrong token", f"token {place + 1} is {said}{instead}")
    [edge] = task.written_steps(nodes[-2:])
    text = graph.arrow.join(map(task.node_text, edge))
    if edge in graph.index:
        return Slip("dead end", f"{text} leads to a dead end{instead}", edge)
    return Slip("unlisted edge", f"{text} is not listed{instead}", edge)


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
