"""The part of every `program.py` that is the same. It is copied there, and needs only numpy."""

import json
import re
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


def _words_of(text: str, task: dict[str, Any]) -> list[str]:
    keywords = task["vocabulary"][: task["keywords"]]
    labels = {json.loads(w) if w[0] == '"' else w: [w] for w in task["vocabulary"][len(keywords) :]}
    labels = task["joined"] | labels
    words: list[str] = []
    for word in re.findall(r'"(?:[^"\\]|\\.)*"|[|,]|[^\s|,"]+|"', text):
        label = json.loads(word, strict=False) if word[0] == '"' else word
        found = [one for one in keywords if one.upper() == word.upper()] or labels.get(label)
        if not found:
            raise ValueError(f"unknown token {word!r} in the prompt")
        words += found
    return words


def _read(text: str, task: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The prompt's words as the model sees them, and the role of each."""
    words, parts, width = _words_of(text, task), task["parts"], len(task["parts"])
    keywords = task["vocabulary"][: task["keywords"]]
    words = words[words[:1] == ["<START>"] :]
    openers = {query[0] for query in task["queries"]}
    cut = next((at for at, word in enumerate(words) if f"'{word}'" in openers), len(words))
    edges: list[list[str]] = [[]]
    for word in words[:cut]:
        edges = [*edges, []] if word == "|" else [*edges[:-1], [*edges[-1], word]]
    seen = [("<START>", "'<START>'")]
    for edge in filter(None, edges):
        if len(edge) != 2 * width or set(edge) & set(keywords):
            raise ValueError(f"{' '.join(edge)!r} is not an edge")
        seen += [("|", "separator")] * (len(seen) > 1)
        seen += zip(
            edge, [end + part for end in ("source", "target") for part in parts], strict=True
        )
    for query in task["queries"]:
        rest = words[cut:]
        if (
            len(query) > 1
            and query[-1][0] == "'"
            and rest[len(query) - 1 :][:1] != [query[-1][1:-1]]
        ):
            rest.insert(len(query) - 1, query[-1][1:-1])  # a closing keyword may be left out
        written = [f"'{word}'" if word in keywords else None for word in rest[: len(query)]]
        if written == [role if role[0] == "'" else None for role in query]:
            break
    else:
        raise ValueError("the edge list is not followed by a query")
    seen += zip(rest, query, strict=False)
    count = 0
    for word in rest[len(query) :]:
        role = "answer" + task["places"][: count // width + 1][-1] + parts[count % width]
        seen.append((word, f"'{word}'" if word in keywords else role))
        count = 0 if word in keywords else count + 1
    return [word for word, _ in seen], [role for _, role in seen]
