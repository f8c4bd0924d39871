"""Tokens and their text. The vocabulary follows from the world, the task and the format."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from graphmech.errors import GraphmechError, suggestion
from graphmech.graphs.reading.text import tidy_label

Tokens = tuple[int, ...]

START, END, BAR = 0, 1, 2
SPECIALS = ("<START>", "<END>", "|")
"""A task writes its answers in a vocabulary that opens with these, whatever the model's is."""
THOUGHT_WORD = "<THOUGHT>"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_COORDINATES = r" *[\w.+-]+(?: *, *[\w.+-]+)+ *"
_CELL = re.compile(rf"\({_COORDINATES}\)|\[{_COORDINATES}\]")
"""The label of a grid's cell, such as `(0,1)`, which is one word in spite of its comma."""
_WORD = re.compile(rf'{_QUOTED}|[|,]|[^\s|,"]+|"')
_WORD_OR_CELL = re.compile(rf'{_QUOTED}|[|,]|(?:[^\s|,"(\[]+|{_CELL.pattern}|[(\[])+|"')
_NEEDS_QUOTES = re.compile(r'[\s|,"]|^$')
_SHOWN_WORDS = 24


def unquoted(word: str) -> str:
    try:
        return json.loads(word, strict=False) if word.startswith('"') else word
    except ValueError:
        raise GraphmechError(
            f"cannot read the quoted label at {word}; close the quote, "
            'and write \\" or \\\\ for a quote or backslash inside it'
        ) from None


@lru_cache(maxsize=2**16)
def spelling(label: str) -> str:
    """Return what all the ways to write one label have in common: `(0, 1)` is `(0,1)`."""
    label = tidy_label(label)
    return label.replace(" ", "") if _CELL.fullmatch(label) else label


class Vocab:
    """A token's text is what a prompt writes: a label that could be misread is in double quotes."""

    def __init__(
        self, keywords: Iterable[str], labels: Iterable[str], given: Sequence[str] | None = None
    ) -> None:
        """`given` holds a model's own tokens, by id. Those that are no labels count as keywords."""
        reserved, named = list(dict.fromkeys(keywords)), list(dict.fromkeys(labels))
        tokens = [*reserved, *named] if given is None else given
        ids = {word: token for token, word in enumerate(tokens)}
        # Our own export names a label that needs quotes as prompts do.
        quoted = {word: json.dumps(word, ensure_ascii=False) for word in (*reserved, *named)}
        ids = {word: ids[quoted[word]] for word in reserved if quoted[word] in ids} | ids
        if given:
            respelled = {
                spelling(word): token for word, token in ids.items() if word not in reserved
            }
            labelled = {
                w: ids.get(quoted[w], ids.get(w, respelled.get(spelling(w)))) for w in named
            }
        else:
            labelled = {word: ids[word] for word in named}
        missing = [word for word in reserved if word not in ids]
        missing += [word for word in named if labelled[word] is None]
        if missing:
            raise GraphmechError(
                f"the model's vocabulary lacks {', '.join(map(repr, missing[:6]))}, and has "
                f"{_some(tokens)}; set format.* to its keywords, and the graph or data to its nodes"
            )
        self._label_ids = {label: token for label, token in labelled.items() if token is not None}
        self._ids_by_spelling = {spelling(label): token for label, token in self._label_ids.items()}
        self._labels = frozenset(self._label_ids.values())
        others = (token for token in range(len(tokens)) if token not in self._labels)
        own = enumerate(reserved) if given is None else ((ids[word], word) for word in reserved)
        self._keyword_ids = {tokens[token].upper(): token for token in others}
        self._keyword_ids |= {word.upper(): token for token, word in own}
        self._exact_keywords = {*reserved, *(tokens[token] for token in self._keyword_ids.values())}
        # In a format that writes an edge as `(4,7)`, that is no cell.
        has_brackets = not {"(", "["}.isdisjoint(reserved)
        self._word = _WORD if has_brackets else _WORD_OR_CELL
        texts = list(tokens)
        for label, token in self._label_ids.items():
            texts[token] = label
        self.words = tuple(self._written(token, word) for token, word in enumerate(texts))
        glued = sorted((word for word in reserved if word.strip()), key=len, reverse=True)
        symbols = [word for word in glued if not word.isalnum()]
        cells = [] if has_brackets else [_CELL.pattern]
        choices = (
            "|".join([*cells, *map(re.escape, words)]) for words in (symbols, glued) if words
        )
        self._splitters = [re.compile(f"({choice})", re.I) for choice in choices]
        self.thought: int | None = None
        """The token that stands at each thought. A model that thinks has it as its last."""

    def add_thought(self) -> None:
        self.thought = len(self.words)
        self.words += (THOUGHT_WORD,)
        self._keyword_ids[THOUGHT_WORD] = self.thought
        self._exact_keywords.add(THOUGHT_WORD)

    def __len__(self) -> int:
        return len(self.words)

    def _written(self, token: int, word: str) -> str:
        clashes = token in self._labels and word.upper() in self._keyword_ids
        is_plain = token not in self._labels and word in ("|", ",")
        quote = clashes or (_NEEDS_QUOTES.search(word) and not is_plain)
        return json.dumps(word, ensure_ascii=False) if quote else word

    @property
    def ids(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.words)}

    def keyword(self, word: str) -> int:
        return self._keyword_ids[word.upper()]

    def is_keyword(self, token: int) -> bool:
        return token not in self._labels

    def label(self, text: str) -> int:
        token = self._label_id(text)
        if token is None:
            labels = list(self._label_ids)
            known = f"the {len(labels):,} node labels: {_some(labels)}"
            raise GraphmechError(f"{text!r} is none of {known}")
        return token

    def _label_id(self, text: str) -> int | None:
        if text in self._label_ids:
            return self._label_ids[text]
        return self._ids_by_spelling.get(spelling(text))

    def is_label(self, text: str) -> bool:
        return self._label_id(text) is not None

    def decode(self, tokens: Iterable[int]) -> str:
        """Thoughts are left out, so that one prompt serves models with any number of them."""
        return " ".join(self.words[token] for token in tokens if token != self.thought)

    def encode(self, text: str, joined: dict[str, Tokens] | None = None) -> Tokens:
        """`joined` holds words that stand for several tokens, such as `1B`."""
        words = self._words_of(text)
        tokens = (token for word in words for token in self._read(word, joined or {}))
        return tuple([token for token in tokens if token != self.thought])

    def _words_of(self, text: str) -> list[str]:
        """A comma that is no token only parts words, as a space does."""
        words = self._word.findall(text)
        return words if "," in self._keyword_ids else [word for word in words if word != ","]

    def labels_in(self, text: str) -> set[str]:
        """Return the words of one example that are no keywords.

        A keyword may be written in any case. But beside the keyword `S`, the word `s` is a node.
        """
        quoted, bare = set[str](), set[str]()
        for word in set(self._words_of(text)):
            if word[0] == '"':
                quoted.add(unquoted(word))
            elif self._splitters and not word.isalnum():
                bare.update(filter(None, self._splitters[0].split(word)))
            else:
                bare.add(word)
        exact = {word.upper() for word in bare & self._exact_keywords}
        others = bare - self._exact_keywords
        labels = {w for w in others if w.upper() in exact or w.upper() not in self._keyword_ids}
        labels |= {word for word in quoted if word.strip() or word not in self._keyword_ids}
        return {spelling(label) or label for label in labels}

    def _known(self, word: str, joined: dict[str, Tokens]) -> Tokens | None:
        """What is spelled exactly so comes first, and then a keyword in another case."""
        text = unquoted(word)
        is_quoted = word.startswith('"')
        if text in self._exact_keywords and not (is_quoted and text in self._label_ids):
            return (self.keyword(text),)
        token = self._label_id(text)
        if token is None:
            token = self._keyword_ids.get(text.upper())
        return joined.get(text) if token is None else (token,)

    def _read(self, word: str, joined: dict[str, Tokens]) -> Sequence[int]:
        if found := self._known(word, joined):
            return found
        unknown = word
        for splitter in self._splitters * (word[0] != '"'):  # spaces are optional beside a keyword
            pieces = {one: self._known(one, joined) for one in splitter.split(word) if one}
            if all(pieces.values()):
                return [token for one in splitter.split(word) for token in pieces.get(one) or ()]
            if splitter is self._splitters[0]:
                unknown = next(one for one, tokens in pieces.items() if not tokens)
        close = None if unknown.isdecimal() else suggestion(unquoted(unknown), self.words)
        labels = [self.words[token] for token in self._label_ids.values()]
        fix = close or f"the model knows only {len(labels):,} node labels: {_some(labels)}"
        raise GraphmechError(f"unknown token {unknown!r} in the prompt; {fix}")


def _some(words: Sequence[str]) -> str:
    return " ".join(map(str.strip, words[:_SHOWN_WORDS])) + " ..." * (len(words) > _SHOWN_WORDS)
