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
    if isinstance(task.plain, PathTask) and task.plain.writes_whole_path:
        return _along_path(task.plain, task.plain.as_walked(task.as_plain(answered)))
    if (place := task.first_slip(answered)) is None:
        return None
    ends = answered.answer[place:] == task.layout.end
    return Mistake(place, None, "early end" if ends else "wrong token")


class Slip(NamedTuple):
    """The token that made an answer wrong. A detour is none."""

    kind: str
    why: str
    edge: Edge | None = None
    """That the answer walked with it."""


def explain_slip(task: Task, answered: Example) -> Slip | None:
    """For `4 2 <END>` where only 4→5 is listed: "4→2 is not listed; 5 would be right"."""
    if (place := task.first_slip(answered)) is None:
        return None
    if not answered.answer:  # a scratchpad that never ends leaves no path
        return Slip("wrong token", "the answer stops short")
    wrong_token = f"token {place + 1} is {task.vocab.words[answered.answer[place]]}"
    if task.plain is not task:
        plain = explain_slip(task.plain, task.as_plain(answered))
        return plain if plain and plain.kind != "wrong token" else Slip("wrong token", wrong_token)
    layout, answer, graph = task.layout, answered.answer, answered.graph
    before = answer[: place - place % len(layout.parts) * isinstance(task, PathTask)]
    options = {layout.names[node]: task.node_text(node) for node in sorted(graph.nodes)}
    options |= {(token,): task.vocab.words[token] for token in layout.keyword_roles}
    tried = {text: replace(answered, answer=before + tokens) for tokens, text in options.items()}
    right = [text for text in tried if task.is_right(tried[text]) or task.can_be_right(tried[text])]
    instead = f"; {' or '.join(right)} would be right" * bool(right)
    here, said = layout.current_node(before), layout.split(answer[len(before) :])[0]
    if not isinstance(task, PathTask) or here is None or said not in (*layout.node_of, (END,)):
        return Slip("wrong token", wrong_token + instead)
    if said == (END,):
        return Slip("early end", f"it ends at {task.node_text(here)}{instead}")
    if not task.writes_whole_path and task.walked(replace(answered, answer=before)):
        return Slip("wrong token", wrong_token + instead)  # it goes on after its one step
    edge = task.walked(replace(answered, answer=before + said))[-1]
    text = graph.arrow.join(map(task.node_text, edge))
    if edge in graph.index:
        return Slip("dead end", f"{text} leads to a dead end{instead}", edge)
    return Slip("unlisted edge", f"{text} is not listed{instead}", edge)


def _along_path(task: PathTask, answered: Example) -> Mistake:
    (start, goal), graph, here = answered.query.nodes, answered.graph, None
    distances, names = graph.distances_to(goal), task.layout.split(answered.answer)
    for step, written in enumerate(names):
        node, left = task.layout.node_of.get(written), distances[start if here is None else here]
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
    return Mistake(len(names), distances[start if here is None else here], "no end")
