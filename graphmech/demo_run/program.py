"""The model's algorithm, as graphmech recovered it. It needs only numpy.

Call `predict(prompt)`, or run `python program.py "PROMPT"`, for the next token's probabilities.
A variable gives each token of one role a weight for each node. `look` is where a head looks, and
`look @ variable` gathers that variable from there.
"""

import json
import re
from typing import Any

import numpy


def predict(prompt: str) -> dict[str, float]:
    prompt = Prompt(prompt, TASK)
    target = Role(prompt, 'target')
    source = Role(prompt, 'source')
    goal = Role(prompt, 'goal')
    answer = Role(prompt, 'answer')
    start = Role(prompt, 'start')
    PATH = Role(prompt, "'PATH'")

    # 1. Each edge's target notes its edge's source. (heads 3.2, 3.1, 2.2)
    look = prompt.attention(target, 9.6 * prompt.back(1))
    target.source = look @ source.token

    # 2. The answer notes the goal. (head 4.1)
    look = prompt.attention(answer, 7.7 * is_a(goal))
    answer.goal = look @ goal.token

    # 3. The answer looks for edges that leave the current node, and keeps their targets. (head 4.2)
    look = prompt.attention(answer, 6.9 * match(target.source, answer.token))
    answer.successors = look @ target.token

    # 4. The word PATH notes the start. (heads 5.1, 4.2, 5.2)
    look = prompt.attention(PATH, 6.5 * is_a(start))
    PATH.start = look @ start.token

    # 5. The answer looks for edges that leave the current node and end at the goal, and keeps their
    # targets. (head 5.1)
    look = prompt.attention(
        answer,
        7.6 * match(target.source, answer.token)
        + 1.6 * match(target.token, answer.goal)
        - 4.1 * match(target.token, answer.successors)
    )
    answer.direct = look @ target.token

    # 6. The answer looks for edges that leave one of `successors` or the current node and end at
    # the goal, and keeps their targets and their sources. (head 5.2)
    look = prompt.attention(
        answer,
        4.7 * match(target.token, answer.goal)
        + 4.6 * match(target.source, answer.successors)
        + 2.1 * match(target.source, answer.token)
        - 3.9 * match(target.token, answer.token)
    )
    answer.direct_b = look @ target.token
    answer.via = look @ target.source

    # 7. After the word PATH, say the start.
    prompt.say(PATH, 13.1 * PATH.start)

    # 8. After each node of the answer, say <END> if the current node is the goal, or else the node
    # best backed by `direct`, `via`, `direct_b` and `successors`.
    prompt.say(
        answer,
        9.6 * answer.direct
        + 6.0 * answer.via
        + 5.7 * answer.direct_b
        + 4.4 * any_of(answer.successors)
        + 2.5 * any_of(answer.via)
        + 23.2 * prompt.word('<END>') * total(answer.token * answer.goal)
    )
    return prompt.prediction()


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
    words, parts, places = _words_of(text, task), task["parts"], task["places"]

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
        if (
            after[-1][0]
            and len(before + after) > 2
            and rest[len(after) - 1 :][:1] != [after[-1][0]]
        ):
            rest.insert(len(after) - 1, after[-1][0])
        if closing := take(after, rest):
            break
    else:
        raise ValueError("this is not an edge list with a query")
    seen, count = seen + closing, 0
    for word in rest:
        place, part = divmod(count, len(parts))
        role = "answer" + (
            places[place % len(places)] if task["paths"] else places[: place + 1][-1]
        )
        seen.append((word, task["keywords"].get(word, role + parts[part])))
        count = count + 1 if word not in task["keywords"] else count * task["paths"]
    return [word for word, _ in seen], [role for _, role in seen]


TASK = {'vocabulary': ['<START>', '<END>', '|', 'S', 'E', 'PATH', '0', '1', '2', '3', '4', '5', '6', '7',
                '8', '9'],
 'keywords': {'<START>': "'<START>'",
              '<END>': "'<END>'",
              '|': "'|'",
              'S': "'S'",
              'E': "'E'",
              'PATH': "'PATH'"},
 'prompts': [[[('<START>', "'<START>'")],
              [('S', "'S'"), (None, 'start'), ('E', "'E'"), (None, 'goal'), ('PATH', "'PATH'")]]],
 'edge': [(None, 'source'), (None, 'target')],
 'between': [('|', 'separator')],
 'parts': [''],
 'places': [''],
 'paths': True,
 'nodes': [['0'], ['1'], ['2'], ['3'], ['4'], ['5'], ['6'], ['7'], ['8'], ['9']],
 'joined': {},
 'world': []}


if __name__ == "__main__":
    import sys

    sys.stdout.reconfigure(errors="backslashreplace")
    for word, probability in list(predict(" ".join(sys.argv[1:])).items())[:5]:
        print(f"{probability:.3f}  {word}")
