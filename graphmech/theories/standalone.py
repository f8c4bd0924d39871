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
    for position, role in enumerate(roles):
        name, part = task["given"].get(role, (None, -1))
        node_words = tuple(words[position - part : position + 1])
        if len(node_words) == width:
            node = labels.get(node_words, " ".join(node_words))
            named.setdefault(name, []).append(node)
            if role.startswith("answer"):
                written.append(node)
        if position < first:
            continue
        if edges is None:
            edges = list(zip(named["source"], named["target"], strict=True))
        latest = {name: nodes[-1] for name, nodes in list(named.items())[2:]}
        arguments: dict[str, Any] = dict(latest)
        for side, neighbours in task["world"].items():
            for name, node in latest.items():
                arguments[f"recalled_{side}_{name}"] = frozenset(neighbours.get(node, ()))
        arguments["written"] = frozenset(written)
        if len(named.get("current", ())) > 1:
            arguments["previous"] = named["current"][-2]
        if "noted" in named:
            arguments["scratchpad"] = frozenset(named["noted"])
        part_written = len(node_words) % width
        if part_written:
            in_prompt = {node for nodes in named.values() for node in nodes}
            alike = (labels[known] for known in labels if known[:part_written] == node_words)
            arguments["begun"] = frozenset(in_prompt.intersection(alike))
        arguments["edges"] = edges
        arguments["at"] = role[1:-1] if role.startswith("'") else role
        yield arguments, part_written


def names_a_set(name: str) -> bool:
    """Tells whether an argument is a set of nodes. One that is not known yet is then empty."""
    return name in ("written", "scratchpad", "begun") or name.startswith("recalled_")


def said_by(theory: Callable[..., set], text: str, task: dict[str, Any]) -> set[str]:
    """Returns the tokens that a theory allows after a prompt."""
    words, roles = _read(text, task)
    [(known, part)] = arguments_at_each_token(words, roles, task, len(words) - 1)
    known["look"] = lambda heads, kept, at=None, node=None: list(kept)
    asked = inspect.signature(theory).parameters
    arguments = {
        name: known.get(name, frozenset() if names_a_set(name) else None) for name in asked
    }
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


def _read(text: str, task: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The prompt's words as the model sees them, and the role of each."""
    words = _words_of(text, task)

    def take(slots: list[tuple[str | None, str]], rest: list[str]) -> list[tuple[str, str]]:
        """Moves the words that fill the slots out of `rest`, if they do. A slot of None is a node's."""
        written = [word if word in task["keywords"] else None for word in rest[: len(slots)]]
        fits = written == [word for word, _ in slots]
        return [(rest.pop(0), role) for _, role in slots] if fits else []

    for before, after in task["prompts"]:
        # A prompt's first and last keyword may be left out.
        opening = [word for word, _ in before[:1] if word and words[:1] != [word]]
        rest = opening + words
        seen = take(before, rest)
        if len(seen) < len(before):
            continue
        edge: list[tuple[str, str]] = []
        while take(task["between"], rest) or (edge := take(task["edge"], rest)):
            seen += task["between"] * bool(edge and len(seen) > len(before)) + edge
            edge = []
        may_lack_it = after[-1][0] and len(before + after) > 2
        if may_lack_it and rest[len(after) - 1 :][:1] != [after[-1][0]]:
            rest.insert(len(after) - 1, after[-1][0])
        if closing := take(after, rest):
            break
    else:
        raise ValueError("this is not an edge list with a query")
    roles, count = [role for _, role in seen + closing], 0
    in_scratchpad = task["scratchpad_end"] is not None
    for word in rest:
        in_scratchpad &= word != task["scratchpad_end"]
        roles.append(
            task["keywords"].get(word, "scratchpad" if in_scratchpad else task["answer"][count])
        )
        if in_scratchpad:
            continue
        if word not in task["keywords"]:
            count += 1 - task["repeats"] * (count + 1 == len(task["answer"]))
        elif task["repeats"] < len(task["answer"]):
            count = 0
    return [word for word, _ in seen + closing] + rest, roles
