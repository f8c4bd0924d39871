"""Says where an answer went wrong, by two standards.

- A *mistake* is the first step that no best answer takes. A detour is a mistake, though the path may
  still reach the goal. `first_mistake` classifies it, for counts and tables.
- A *slip* is the first token after which the answer cannot be right at all, so a detour is no slip.
  `explain_slip` puts it in words, for someone who reads one example.

A scratchpad is not graded. But where an answer falls short and its scratchpad has a wrong token, that
token comes first, and is both the mistake and the slip.
"""

from dataclasses import replace
from typing import NamedTuple

from graphmech.graphs.graph import Edge
from graphmech.tasks.example import Example
from graphmech.tasks.path import PathTask
from graphmech.tasks.scratchpad import Scratchpad, WrongNote
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import END, Tokens

WRONG_SCRATCHPAD = "wrong scratchpad"
"""The kind of a mistake or a slip that comes before the path."""
_WRONG_TOKEN = "wrong token"
"""The kind of a mistake or a slip of which nothing more specific can be said."""


class Mistake(NamedTuple):
    first_wrong_step: int
    """A path's steps are its nodes, and step 0 copies the start. All other steps are tokens."""
    edges_left: int | None
    """The distance to the goal just before that step, if the answer is a path."""
    error: str
    """The kind of mistake, such as "detour"."""


def wrong_note(task: Task, answered: Example) -> WrongNote | None:
    """Returns the first wrong token of the answer's scratchpad, if it has a scratchpad with one."""
    return task.wrong_note(answered) if isinstance(task, Scratchpad) else None


def first_mistake(task: Task, answered: Example) -> Mistake | None:
    """Returns the answer's first mistake, or None if it is a best answer or the query has no answer."""
    if task.grade(answered)[task.strictest] or not task.has_answer(answered):
        return None
    if note := wrong_note(task, answered):
        return Mistake(note.position, None, WRONG_SCRATCHPAD)
    plain = task.plain
    if isinstance(plain, PathTask) and plain.writes_whole_path:
        return _first_mistake_on_path(plain, plain.as_walked(task.as_plain(answered)))

    index = task.first_slip(answered)
    if index is None:
        return None
    ends_there = answered.answer[index:] == task.layout.end
    return Mistake(index, None, "early end" if ends_there else _WRONG_TOKEN)


def _first_mistake_on_path(task: PathTask, answered: Example) -> Mistake:
    start, goal = answered.query.nodes
    distances = answered.graph.distances_to(goal)
    names = task.layout.split(answered.answer)
    current = None
    edges_left = distances[start]
    for step, name in enumerate(names):
        if error := _error_of_step(task, answered, current, name):
            return Mistake(step, edges_left, error)
        current = task.layout.node_of[name]
        edges_left = distances[current]
    return Mistake(len(names), edges_left, "no end")


def _error_of_step(
    task: PathTask, answered: Example, current: int | None, name: Tokens
) -> str | None:
    """Returns what is wrong with writing `name` after the node `current`, or None if nothing is."""
    start, goal = answered.query.nodes
    distances = answered.graph.distances_to(goal)
    node = task.layout.node_of.get(name)
    if current == goal:
        return "passed the goal"
    if node is None:
        return "early end" if name[0] == END else "not a node"
    if current is None:
        return None if node == start else "wrong start"
    if (current, node) not in answered.graph.index:
        return "unlisted edge"
    if node not in distances:
        return "dead end"
    if distances[node] >= distances[current]:
        return "detour"
    return None


class Slip(NamedTuple):
    kind: str
    """The kind of slip, such as "dead end"."""
    why: str
    """The explanation that a reader is shown."""
    edge: Edge | None = None
    """The edge that the answer stepped along as it slipped, if it did."""


def explain_slip(task: Task, answered: Example) -> Slip | None:
    """Returns an explanation of the answer's slip, or None if it is right or the query has no answer.

    For `4 2 <END>` where only 4→5 is listed, that is "4→2 is not listed; 5 would be right".
    """
    index = task.first_slip(answered)
    if index is None:
        return None
    if note := wrong_note(task, answered):
        right = " or ".join(task.vocab.words[token] for token in note.right)
        return Slip(WRONG_SCRATCHPAD, f"its scratchpad {note.fault}; {right} would be right")
    if not answered.answer:  # a scratchpad that never ends leaves no path
        return Slip(_WRONG_TOKEN, "the answer stops short")
    which_token = f"token {index + 1} is {task.vocab.words[answered.answer[index]]}"

    if task.plain is not task:
        # The plain task can explain a bad step. It would number a bad token in its own format, though.
        slip = explain_slip(task.plain, task.as_plain(answered))
        if slip and slip.kind != _WRONG_TOKEN:
            return slip
        return Slip(_WRONG_TOKEN, which_token)

    if isinstance(task, PathTask):
        index -= index % len(task.layout.parts)  # back to the start of the node's name
    before_slip = replace(answered, answer=answered.answer[:index])
    advice = _advice(task, before_slip)
    if isinstance(task, PathTask):
        name = answered.answer[index : index + len(task.layout.parts)]
        if slip := _slip_on_path(task, before_slip, name):
            return slip._replace(why=slip.why + advice)
    return Slip(_WRONG_TOKEN, which_token + advice)


def _advice(task: Task, before_slip: Example) -> str:
    """Returns a clause such as "; 5 or 6 would be right", which is empty if nothing would be."""
    layout = task.layout
    candidates = {task.node_text(node): layout.names[node] for node in before_slip.graph.nodes}
    candidates |= {task.vocab.words[token]: (token,) for token in layout.keyword_roles}
    right = []
    for text, tokens in candidates.items():
        continued = replace(before_slip, answer=before_slip.answer + tokens)
        if task.is_right(continued) or task.can_be_right(continued):
            right.append(text)
    return f"; {' or '.join(right)} would be right" if right else ""


def _slip_on_path(task: PathTask, before_slip: Example, name: Tokens) -> Slip | None:
    """Returns why a path may not go on with `name`, or None if that is neither a step nor the end."""
    current = task.layout.current_node(before_slip.answer)
    if current is None:
        return None
    if name == (END,):
        return Slip("early end", f"it ends at {task.node_text(current)}")
    has_taken_its_only_step = not task.writes_whole_path and bool(task.walked(before_slip))
    if name not in task.layout.node_of or has_taken_its_only_step:
        return None

    graph = before_slip.graph
    edge = task.walked(replace(before_slip, answer=before_slip.answer + name))[-1]
    edge_text = graph.arrow.join(map(task.node_text, edge))
    if edge in graph.index:
        return Slip("dead end", f"{edge_text} leads to a dead end", edge)
    return Slip("unlisted edge", f"{edge_text} is not listed", edge)
