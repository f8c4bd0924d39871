"""The roles that a program tells tokens apart by. They follow from the task's contract.

A role's name is its kind, such as `source` or `goal`, or a keyword in quotes. Where a node takes
several tokens, each part has a role of its own: `source#id`. Where answers are not paths, each
place since the last keyword has one too: `answer@2`.
"""

import re
from collections.abc import Sequence

from graphmech.tasks.example import Example, Query
from graphmech.tasks.task import NODE, Task

SOURCE, TARGET, SEPARATOR, ANSWER = "source", "target", "separator", "answer"
EDGE_KINDS = (SOURCE, TARGET, SEPARATOR)
LAST_PLACE = 6
"""Later nodes of an answer share its role."""


def role_names(task: Task, example: Example) -> list[str]:
    """One for each token.

    `<START> 1 2 | 2 4 S 1 E 4 PATH 1` has `'<START>'`, `source`, `target`, `separator`, `source`,
    `target`, `'S'`, `start`, `'E'`, `goal`, `'PATH'` and `answer`.
    """
    width, parts = task.node_width, part_endings(task)
    asked = iter([name for name in query_kinds(task, example.query) for _ in range(width)])
    names, since_keyword = [], 0
    for token, role in zip(example.tokens, task.roles(example), strict=True):
        if task.vocab.is_keyword(token):
            name = SEPARATOR if role.kind == SEPARATOR else f"'{task.vocab.words[token]}'"
            since_keyword = 0
        else:
            place, part = divmod(since_keyword, width)
            name = next(asked) if role.kind == "query" else role.kind
            if name == ANSWER and not task.answers_are_paths:
                name += f"@{min(place + 1, LAST_PLACE)}"
            name += parts[part]
            since_keyword += 1
        names.append(name)
        if len(names) == len(example.prompt):
            since_keyword = 0
    return names


def _plain(name: str) -> str:
    return re.sub(r"[#@']", " ", name).strip()


def part_endings(task: Task) -> list[str]:
    if task.node_width == 1:
        return [""]
    names = task.part_names or [f"part {n + 1}" for n in range(task.node_width)]
    return [f"#{_plain(name)}" for name in names]


def query_kinds(task: Task, query: Query) -> list[str]:
    """The task's names for the query's nodes, kept apart from the other roles."""
    names = map(_plain, task.query_node_names(query))
    return [f"query {name}" if name in (*EDGE_KINDS, ANSWER) else name for name in names]


def query_kinds_by_form(task: Task) -> dict[str, Sequence[str]]:
    return {
        form: query_kinds(task, Query(form, (0,) * form.split().count(NODE)))
        for form in task.query_forms
    }


def is_keyword(role: str) -> bool:
    return role.startswith("'")


def holds_nodes(role: str) -> bool:
    return role != SEPARATOR and not is_keyword(role)


def kind_of(role: str) -> str:
    """`answer` for `answer@2#id`."""
    return role if is_keyword(role) else re.split("[#@]", role)[0]


def part_of(role: str) -> str:
    """`id` for `answer@2#id`, and empty where a node is one token."""
    return "" if is_keyword(role) else role.partition("#")[2]


def place_of(role: str) -> str:
    """`2` for `answer@2#id`, and empty where the role has no place."""
    return "" if is_keyword(role) else role.partition("#")[0].partition("@")[2]
