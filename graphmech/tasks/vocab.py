"""Tokens and their text. The vocabulary follows from the world and the task, never from data."""

import json
import re
from collections.abc import Iterable, Sequence

from graphmech.errors import GraphmechError, suggestion

Tokens = tuple[int, ...]

START, END, BAR = 0, 1, 2
_SPECIALS = ("<START>", "<END>", "|")
_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|[|,]|[^\s|,"]+|"')
_NEEDS_QUOTES = re.compile(r'[\s|,"]|^$')


class Vocab:
    """A token's text is what a prompt writes: a label that could be misread is in double quotes."""

    def __init__(self, keywords: Iterable[str], labels: Iterable[str]) -> None:
        reserved = list(dict.fromkeys([*_SPECIALS, *keywords]))
        self._keyword_ids = {word.upper(): token for token, word in enumerate(reserved)}
        self._label_ids = {
            label: len(reserved) + place for place, label in enumerate(dict.fromkeys(labels))
        }
        self.words = (*reserved, *map(self._written, self._label_ids))

    def __len__(self) -> int:
        return len(self.words)

    def _written(self, label: str) -> str:
        if _NEEDS_QUOTES.search(label) or label.upper() in self._keyword_ids:
            return json.dumps(label, ensure_ascii=False)
        return label

    @property
    def ids(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.words)}

    def keyword(self, word: str) -> int:
        return self._keyword_ids[word.upper()]

    def is_keyword(self, token: int) -> bool:
        return token < len(self._keyword_ids)

    def label(self, text: str) -> int:
        return self._label_ids[text]

    def decode(self, tokens: Iterable[int]) -> str:
        return " ".join(self.words[token] for token in tokens)

    def encode(self, text: str, joined: dict[str, Tokens] | None = None) -> Tokens:
        """`joined` holds words that stand for several tokens, such as `1B`."""
        return tuple(token for word in _WORD.findall(text) for token in self._read(word, joined))

    def _read(self, word: str, joined: dict[str, Tokens] | None) -> Sequence[int]:
        label = word
        if word.startswith('"'):
            try:
                label = json.loads(word, strict=False)
            except ValueError:
                raise GraphmechError(
                    f"cannot read the quoted label at {word}; close the quote, "
                    'and write \\" or \\\\ for a quote or backslash inside it'
                ) from None
        elif word.upper() in self._keyword_ids:
            return [self.keyword(word)]
        if label in self._label_ids:
            return [self._label_ids[label]]
        if joined and label in joined:
            return joined[label]
        shown = " ".join(self.words[:24]) + (" ..." if len(self.words) > 24 else "")
        fix = suggestion(label, self.words) or f"use one of: {shown}"
        raise GraphmechError(f"unknown token {word!r} in the prompt; {fix}")
