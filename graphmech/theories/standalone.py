"""The part of every `program.py` that is the same. It is copied there, so it imports no package."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any


def most_votes(*sets: set, among: set | None = None) -> set:
    """Returns the nodes that most sets hold. A set of one node counts twice."""
    nodes = set().union(*sets) if among is None else among
    votes = {node: sum(1 + (len(held) == 1) for held in sets if node in held) for node in nodes}
    return {node for node in nodes if votes[node] == max(votes.values())}


def arguments_at_each_token(
    words: Sequence[str], roles: Sequence[str], task: dict[str, Any], first: int
) -> Iterator[tuple[dict[str, Any], int]]:
    """Yields what a theory may ask for at each position from `first` on.

    Beside that comes how many tokens of a node's name have been written, where it takes several.
    """
    labels = task["labels"]
    width = len(next(iter(labels)))
    named: dict[str, list[str]] = {"source": [], "target": []}
    written: list[str] = []
    edges = None
    thoughts = sum(role.startswith("thought@") for role in roles)
    for position, role in enumerate(roles):
        part_written, node_words = 0, tuple[str, ...]()
        if role in task["given"]:
            name, part = task["given"][role]
            node_words = tuple(words[position - part : position + 1])
            part_written = len(node_words) % width
            if not part_written:
                node = labels.get(node_words, " ".join(node_words))
                named.setdefault(name, []).append(node)
                if role.startswith("answer"):
                    written.append(node)
        if position < first:
            continue
        if edges is None:
            edges = list(zip(named["source"], named["target"], strict=True))
        latest = {
            name: nodes[-1] for name, nodes in named.items() if name not in ("source", "target")
        }
        arguments: dict[str, Any] = dict(latest)
        for side, neighbours in task["world"].items():
            for name, node in latest.items():
                arguments[f"recalled_{side}_{name}"] = frozenset(neighbours.get(node, ()))
        arguments["written"] = frozenset(written)
        if len(named.get("current", ())) > 1:
            arguments["previous"] = named["current"][-2]
        if "noted" in named:
            arguments["scratchpad"] = frozenset(named["noted"])
        if part_written:
            in_prompt = {node for nodes in named.values() for node in nodes}
            alike = (labels[known] for known in labels if known[:part_written] == node_words)
            arguments["begun"] = frozenset(in_prompt.intersection(alike))
        arguments["edges"] = edges
        arguments["thoughts"] = thoughts
        arguments["at"] = name_of_role(role)
        yield arguments, part_written


def name_of_role(role: str) -> str:
    """Returns what `at` is after a token of this role. All thoughts have one name."""
    if role.startswith("thought@"):
        return "thought"
    return role[1:-1] if role.startswith("'") else role


def names_a_set(name: str) -> bool:
    """Tells whether an argument is a set of nodes. One that is not known yet is then empty."""
    return name in ("written", "scratchpad", "begun") or name.startswith("recalled_")


def said_by(theory: Callable[..., set], text: str, task: dict[str, Any]) -> set[str]:
    """Returns the tokens that a theory allows after a prompt."""
    words, roles = _read(text, task)
    [(known, part)] = arguments_at_each_token(words, roles, task, len(words) - 1)
    known["look"] = lambda heads, kept, at=None, node=None, thought=None: list(kept)
    arguments: dict[str, Any] = {}
    for name, parameter in inspect.signature(theory).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= known
        elif name in known:
            arguments[name] = known[name]
        elif (
            parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL
        ):
            arguments[name] = frozenset() if names_a_set(name) else None
    next_word = {label: node_words[part] for node_words, label in task["labels"].items()}
    return {next_word.get(said, said) for said in theory(**arguments) if said is not None}


_QUOTED = r'"(?:[^"\\]|\\.)*"'
_CELL = r"[(\[] *[\w.+-]+(?: *, *[\w.+-]+)+ *[)\]]"


def _words_of(text: str, task: dict[str, Any]) -> list[str]:
    """Splits a prompt into the model's words. What is spelled exactly so comes before another case."""
    keywords = task["keywords"]
    labels = {word: [word] for word in task["vocabulary"] if word not in keywords}
    unquoted = {json.loads(word): [word] for word in labels if word.startswith('"')}
    known = task["joined"] | unquoted | labels
    in_any_case = {word.upper(): [word] for word in keywords}

    def read(word: str) -> list[str] | None:
        if word.startswith('"'):
            label = json.loads(word, strict=False)
            return known.get(label) or in_any_case.get(label.upper())
        if word in keywords:
            return [word]
        return known.get(word) or known.get(word.replace(" ", "")) or in_any_case.get(word.upper())

    # In a format that writes an edge as `(4,7)`, that is no cell of a grid.
    cells = [] if {"(", "["} & keywords.keys() else [_CELL]
    symbols = sorted((word for word in keywords if not word.isalnum()), key=len, reverse=True)
    separable = "|".join([*cells, *map(re.escape, symbols)]) or "$^"
    plain_word = "|".join([*cells, r'[^\s|,"]'])
    words: list[str] = []
    for word in re.findall(rf'{_QUOTED}|[|,]|(?:{plain_word})+|"', text):
        if word == "," and word not in keywords:
            continue
        # Spaces are optional beside a symbol.
        pieces = [word] if read(word) else filter(None, re.split(f"(?i)({separable})", word))
        for piece in pieces:
            found = read(piece)
            if found is None:
                raise ValueError(f"unknown token {word!r} in the prompt")
            words += found
    return words


Slots = list[tuple[str | None, str]]
"""A part of a prompt's format. Each token has its keyword, or None for a node, and its role."""


def _read(text: str, task: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Returns the prompt's words as the model sees them, and the role of each."""
    typed = [word for word in _words_of(text, task) if word != "<THOUGHT>"]
    for before, after in task["prompts"]:
        if read := _read_as(typed, before, after, task):
            words, roles, answer = read
            for number in range(1, task["thoughts"] + 1):
                words.append("<THOUGHT>")
                roles.append(f"thought@{number}")
            return words + answer, roles + _roles_in_answer(answer, task)
    raise ValueError("this is not an edge list with a query")


def _read_as(
    typed: list[str], before: Slots, after: Slots, task: dict[str, Any]
) -> tuple[list[str], list[str], list[str]] | None:
    """Reads one form of prompt, and returns its words, their roles, and the answer so far."""
    words, roles, rest = list[str](), list[str](), list(typed)

    def comes_next(slots: Slots) -> bool:
        keywords = [word if word in task["keywords"] else None for word in rest[: len(slots)]]
        return keywords == [keyword for keyword, _ in slots]

    def take(slots: Slots) -> None:
        words.extend(rest[: len(slots)])
        roles.extend(role for _, role in slots)
        del rest[: len(slots)]

    # A prompt's first and last keyword may be left out.
    if before and before[0][0] and not comes_next(before[:1]):
        rest.insert(0, before[0][0])
    if not comes_next(before):
        return None
    take(before)
    between, edge = task["between"], task["edge"]
    while True:
        while between and comes_next(between):  # any number of separators counts as one
            del rest[: len(between)]
        if not (edge and comes_next(edge)):
            break
        if len(words) > len(before):
            rest[:0] = [keyword for keyword, _ in between]
            take(between)
        take(edge)
    last_keyword = after[-1][0]
    if last_keyword and len(before + after) > 2 and not comes_next(after):
        rest.insert(len(after) - 1, last_keyword)
    if not comes_next(after):
        return None
    take(after)
    return words, roles, rest


def _roles_in_answer(answer: list[str], task: dict[str, Any]) -> list[str]:
    """The last few of a node's roles come round again. Unless that is all, a keyword starts them anew."""
    roles, node_roles, place = [], task["answer"], 0
    in_scratchpad = task["scratchpad_end"] is not None
    for word in answer:
        if word in task["keywords"]:
            roles.append(task["keywords"][word])
            in_scratchpad = in_scratchpad and word != task["scratchpad_end"]
            if task["repeats"] < len(node_roles):
                place = 0
        elif in_scratchpad:
            roles.append("scratchpad")
        else:
            roles.append(node_roles[place])
            place += 1
            if place == len(node_roles):
                place -= task["repeats"]
    return roles
