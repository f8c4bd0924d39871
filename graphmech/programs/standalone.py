"""The part of every `program.py` that is the same. It is copied there, and needs only numpy."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy

Array = Any
"""Variables are [token of the prompt, word of the vocabulary], and scores [token, token looked at]."""


class Role:
    """The tokens of one role. Its variables are attributes, which are 0 at all other tokens."""

    def __init__(self, prompt: "Prompt", name: str) -> None:
        self._here = numpy.array([role == name for role in prompt.roles])
        self.token = prompt.one_hot(prompt.words) * self._here[:, None]


class Prompt:
    def __init__(self, text: str, task: dict[str, Any]) -> None:
        self.task, self.vocabulary = task, task["vocabulary"]
        self.words, self.roles = _read(text, task)
        self.scores = numpy.zeros(len(self.vocabulary))
        positions = numpy.arange(len(self.words))
        self._distances = positions[:, None] - positions

    def one_hot(self, words: list[str]) -> Array:
        return (numpy.array(words)[:, None] == numpy.array(self.vocabulary)).astype(float)

    def back(self, places: int) -> Array:
        return self._distances == places

    def attention(self, role: Role, scores: Array) -> Array:
        """Where each token of the role looks: a softmax over itself and all earlier tokens."""
        return _softmax(numpy.where(self._distances >= 0, scores, -numpy.inf)) * role._here[:, None]

    def say(self, role: Role, scores: Array) -> None:
        if role._here[-1]:
            self.scores = self.scores + numpy.atleast_2d(scores)[-1]

    def word(self, word: str) -> Array:
        return self.one_hot([word])

    def nodes(self, part: int) -> Array:
        """Every word that can stand at that place of a node's name."""
        return self.one_hot([name[part] for name in self.task["nodes"]]).max(0)

    def recalled(self, variable: Array, neighbours: str) -> Array:
        """The world's successors or predecessors of the last token's nodes."""
        names = sum(self.one_hot(list(part)) for part in zip(*self.task["nodes"], strict=True))
        names = numpy.minimum(names, 1) / numpy.maximum(numpy.minimum(names, 1).sum(0), 1)
        edges = numpy.array(self.task["world"]).T
        near, far = edges if neighbours == "successors" else edges[::-1]
        return numpy.bincount(far, (names @ variable[-1])[near], len(names)) @ names

    def prediction(self) -> dict[str, float]:
        found = zip(self.vocabulary, _softmax(self.scores).tolist(), strict=True)
        return dict(sorted(found, key=lambda item: -item[1]))


def is_a(role: Role) -> Array:
    return role._here


def match(its: Array, mine: Array) -> Array:
    return mine @ its.T


def any_of(variable: Array) -> Array:
    """About 1 for each node that the variable holds at all."""
    return numpy.tanh(variable / 0.05)


def total(variable: Array) -> Array:
    return variable.sum(1, keepdims=True)


def _softmax(scores: Array) -> Array:
    raised = numpy.exp(scores - scores.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


Node = tuple[Any, ...]
"""The tokens of its name."""


def most_votes(*sets: set, among: set | None = None) -> set:
    """The nodes that most sets hold. A set of one node counts twice."""
    nodes = set().union(*sets) if among is None else among
    votes = {node: sum(1 + (len(held) == 1) for held in sets if node in held) for node in nodes}
    return {node for node in nodes if votes[node] == max(votes.values())}


def given_at_each_token(
    words: Sequence[Any], roles: Sequence[str], task: dict[str, Any], first: int
) -> Iterator[tuple[list[tuple[Node, Node]], dict[str, Any], int]]:
    """From position `first` on: the edges, the nodes by name, and how much of a name is written."""
    width = len(task["nodes"][0])
    world = _neighbours(task) if task["world"] else {}
    seen: dict[str, list[Node]] = {"source": [], "target": []}
    written, edges = list[Node](), None
    for at, role in enumerate(roles):
        name, part = task["given"].get(role, (None, -1))
        node = tuple(words[at - part : at + 1])
        if len(node) == width:
            seen.setdefault(name, []).append(node)
            written += [node] * role.startswith("answer")
        if at < first:
            continue
        edges = edges or list(zip(seen["source"], seen["target"], strict=True))
        given: dict[str, Any] = {name: nodes[-1] for name, nodes in list(seen.items())[2:]}
        for (name, one), side in itertools.product(list(given.items()), world):
            given[f"recalled_{side}_{name}"] = frozenset(world[side].get(one, ()))
        given["written"] = frozenset(written)
        if len(walked := seen.get("current", [])) > 1:
            given["previous"] = walked[-2]
        if noted := seen.get("noted"):
            given["scratchpad"] = frozenset(noted)
        if len(node) % width:
            known = (one for nodes in seen.values() for one in nodes)
            given["begun"] = frozenset(one for one in known if one[: len(node)] == node)
        yield edges, given, len(node) % width


def _neighbours(task: dict[str, Any]) -> dict[str, dict[Node, list[Node]]]:
    if "neighbours" not in task:
        found = task["neighbours"] = {"after": {}, "before": {}}
        for u, v in ((tuple(task["nodes"][n]) for n in edge) for edge in task["world"]):
            found["after"].setdefault(u, []).append(v)
            found["before"].setdefault(v, []).append(u)
    return task["neighbours"]


def said_by(
    rules: Callable[..., set], names: list[str], text: str, task: dict[str, Any]
) -> set[str]:
    """The next token of each node that the rules say, or their keyword."""
    words, roles = _read(text, task)
    [(edges, given, part)] = given_at_each_token(words, roles, task, len(words) - 1)
    is_set = ("written", "scratchpad", "begun", "recalled_")
    held = (given.get(name, frozenset() if name.startswith(is_set) else None) for name in names)
    at = roles[-1][1:-1] if roles[-1][0] == "'" else roles[-1]
    return {one if isinstance(one, str) else one[part] for one in rules(edges, *held, at) if one}


def _words_of(text: str, task: dict[str, Any]) -> list[str]:
    keywords = {word.upper(): [word] for word in task["keywords"]}
    labels = {word: [word] for word in task["vocabulary"] if word not in task["keywords"]}
    known = task["joined"] | {json.loads(w): [w] for w in labels if w[0] == '"'} | labels
    symbols = sorted((word for word in keywords if not word.isalnum()), key=len, reverse=True)
    words: list[str] = []
    for word in re.findall(r'"(?:[^"\\]|\\.)*"|[|,]|[^\s|,"]+|"', text):
        label = json.loads(word, strict=False) if word[0] == '"' else word
        glued = re.split(f"(?i)({'|'.join(map(re.escape, symbols))})", word) if symbols else [word]
        found = [keywords.get(word.upper()) or known.get(label)]
        if not found[0]:  # spaces are optional beside a symbol
            found = [keywords.get(one.upper()) or known.get(one) for one in glued if one]
        if not all(found):
            raise ValueError(f"unknown token {word!r} in the prompt")
        words += [one for some in found for one in some or ()]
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
