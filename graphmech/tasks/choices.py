"""The steps of a right answer: which tokens are right at each, and which the listed edges offer."""

from typing import NamedTuple

from graphmech.tasks.example import Example
from graphmech.tasks.task import Task


class Choice(NamedTuple):
    """One token of an answer."""

    right: frozenset[int]
    offered: frozenset[int]
    """What the listed edges from the current node would write. Empty where no edge is walked."""
    edges_left: int

    @property
    def can_go_wrong(self) -> bool:
        return bool(self.offered - self.right)


def choices_in(task: Task, reference: Example) -> list[Choice]:
    """One for each token of the reference answer. Only a task of paths offers edges."""
    if task.plain is not task:
        found = task.by_token(reference, choices_in(task.plain, task.as_plain(reference)))
        choices = []
        for one, token in zip(found, reference.answer, strict=True):
            sets = (task.own_tokens(list(tokens)) for tokens in one[:2]) if one else ([token], [])
            choices.append(Choice._make([*map(frozenset, sets), one.edges_left if one else 0]))
        return choices
    answer, width, graph = reference.answer, task.node_width, reference.graph
    choices = []
    steps = zip(task.right_tokens(reference), task.evidence(reference), strict=True)
    for place, (right, evidence) in enumerate(steps):
        part, offered, left = place % width, set(), 0
        if task.answers_are_paths and evidence and place >= width:
            here = task.node_of[answer[place - part - width : place - part]]
            names = (
                task.node_tokens[node]
                for node in graph.nodes
                if task.written_steps([here, node])[0] in graph.index
            )
            offered = {name[part] for name in names if name[:part] == answer[place - part : place]}
            left = len(evidence.edges)
        choices.append(Choice(frozenset(right), frozenset(offered), left))
    return choices
