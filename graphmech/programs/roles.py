"""The roles that a program tells tokens apart by. They follow from the task's contract.

A role's name is its kind, such as `source` or `goal`, or a keyword in quotes. Where a node takes
several tokens, each part has a role of its own: `source#id`. Where answers are not paths, each
place since the last keyword has one too: `answer@2`. So has each end of a step that writes an edge.
"""

import re
from collections.abc import Sequence

from graphmech.tasks.example import Example, Query
from graphmech.tasks.task import Task
from graphmech.tasks.templates import NODE

SOURCE, TARGET, SEPARATOR, ANSWER = "source", "target", "separator", "answer"
EDGE_KINDS = (SOURCE, TARGET, SEPARATOR)
LAST_PLACE = 6
"""Later nodes of an answer share its role."""


def role_names(task: Task, example: Example) -> list[str]:
    """One for each token.

    `<START> 1 2 | 2 4 S 1 E 4 PATH 1` has `'<START>'`, `source`, `target`, `separator`, `source`,
    `target`, `'S'`, `start`, `'E'`, `goal`, `'PATH'` and `answer`.
    """
    names, count = prompt_roles(task, example.query, len(example.graph.edges)), 0
    for token in example.answer:
        names.append(answer_role(task, token if task.vocab.is_keyword(token) else None, count))
        count = 0 if task.vocab.is_keyword(token) and not task.answers_are_paths else count
        count += not task.vocab.is_keyword(token)
    return names


def prompt_roles(task: Task, query: Query, edges: int) -> list[str]:
    kinds, parts, names = query_kinds(task, query), part_endings(task), []
    for (kind, word, node, part), edge in task.layout.slots(edges, query.form):
        if word is None:
            names.append((kinds[node] if kind == "query" else kind) + parts[part])
        else:
            where = " in an edge" * (edge is not None)
            names.append(SEPARATOR if kind == SEPARATOR else f"'{task.vocab.words[word]}{where}'")
    return names


def answer_role(task: Task, keyword: int | None, count: int) -> str:
    """For a keyword, or else for the token of a node that follows so many others."""
    if keyword is not None:
        is_shared = any(
            slot.keyword == keyword for slots in task.layout.after.values() for slot in slots
        )
        where = " in the answer" * (is_shared and keyword in task.answer_keywords)
        return f"'{task.vocab.words[keyword]}{where}'"
    place, part = divmod(count, task.node_width)
    places = answer_places(task)
    return (
        ANSWER
        + places[place % len(places) if task.answers_are_paths else min(place, len(places) - 1)]
        + part_endings(task)[part]
    )


def answer_places(task: Task) -> list[str]:
    if task.answers_are_paths:
        return ["@1", "@2"] if any(slot.node for slot in task.layout.step) else [""]
    return [f"@{n + 1}" for n in range(LAST_PLACE)]


def edge_roles(task: Task) -> list[str]:
    """Those of one edge, up to the next."""
    form, layout = task.query_forms[0], task.layout
    names = prompt_roles(task, Query(form, (0,) * form.split().count(NODE)), 2)
    return names[len(layout.before[form]) :][: len(layout.edge + layout.between_edges)]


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


def all_roles(task: Task) -> set[str]:
    forms = query_kinds_by_form(task).items()
    keywords = filter(task.vocab.is_keyword, range(len(task.vocab)))
    return {
        *(
            r
            for form, kinds in forms
            for r in prompt_roles(task, Query(form, (0,) * len(kinds)), 2)
        ),
        *(answer_role(task, keyword, 0) for keyword in keywords),
        *(answer_role(task, None, count) for count in range(LAST_PLACE * task.node_width)),
    }
