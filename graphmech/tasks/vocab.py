"""The vocabulary, which turns text into token ids and back.

Every token is either a *label*, which names a node, or a *keyword*, such as `PATH` or `|`. For a model of
our own, the keywords get the first ids and the labels the rest. An imported model brings its own ids, and
each keyword and label is looked up among those.

Reading is lenient, since people type prompts: keywords may be in any case, and need no spaces around them.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphmech.errors import GraphmechError, suggestion
from graphmech.tasks.spelling import (
    CELL,
    WORD,
    WORD_WITH_CELLS,
    canonical_label,
    needs_quotes,
    quoted,
    unquoted,
)

Tokens = tuple[int, ...]

START, END, BAR = 0, 1, 2
SPECIALS = ("<START>", "<END>", "|")
"""The words of those three ids. A task in the default format always has them, whatever the model has."""
THOUGHT_WORD = "<THOUGHT>"

_MAX_SHOWN_WORDS = 24
_MAX_SHOWN_MISSING = 6


class _Ids(NamedTuple):
    """An assignment of token ids to keywords and labels."""

    words: Sequence[str]
    """The word of every token, by id."""
    of_keywords: dict[str, int]
    of_labels: dict[str, int]


def _new_ids(keywords: list[str], labels: list[str]) -> _Ids:
    return _Ids(
        words=[*keywords, *labels],
        of_keywords={word: token for token, word in enumerate(keywords)},
        of_labels={word: token for token, word in enumerate(labels, start=len(keywords))},
    )


def _imported_ids(keywords: list[str], labels: list[str], model_words: Sequence[str]) -> _Ids:
    """Returns the ids that an imported model has for the keywords and labels. Raises if it lacks any.

    A word is sought in quotes too, since that is how our own export writes one that needs them.
    """
    ids = {word: token for token, word in enumerate(model_words)}
    ids_by_canonical_label = {
        canonical_label(word): token for word, token in ids.items() if word not in keywords
    }

    keyword_ids = {}
    for word in keywords:
        if word in ids:
            keyword_ids[word] = ids[word]
        elif quoted(word) in ids:
            keyword_ids[word] = ids[quoted(word)]

    label_ids = {}
    for word in labels:
        # The quoted word comes first, since the bare one may be a keyword that is spelled alike.
        if quoted(word) in ids:
            label_ids[word] = ids[quoted(word)]
        elif word in ids:
            label_ids[word] = ids[word]
        elif canonical_label(word) in ids_by_canonical_label:
            label_ids[word] = ids_by_canonical_label[canonical_label(word)]

    missing = [word for word in keywords if word not in keyword_ids]
    missing += [word for word in labels if word not in label_ids]
    if missing:
        shown = ", ".join(map(repr, missing[:_MAX_SHOWN_MISSING]))
        raise GraphmechError(
            f"the model's vocabulary lacks {shown}, and has {_first_few(model_words)}; "
            "set format.* to its keywords, and the graph or data to its nodes"
        )
    return _Ids(model_words, keyword_ids, label_ids)


class Vocab:
    def __init__(
        self,
        keywords: Iterable[str],
        labels: Iterable[str],
        model_words: Sequence[str] | None = None,
    ) -> None:
        """`model_words` are an imported model's tokens, by id. All that are no labels count as keywords."""
        keywords = list(dict.fromkeys(keywords))
        labels = list(dict.fromkeys(labels))
        if model_words is None:
            ids = _new_ids(keywords, labels)
        else:
            ids = _imported_ids(keywords, labels, model_words)

        self._set_up_labels(ids)
        self._set_up_keywords(ids)
        self._set_up_splitting(keywords)

        # An imported model may spell a label in another way, and then our spelling is the one shown.
        label_of_token = {token: label for label, token in ids.of_labels.items()}
        self.words = tuple(
            self._as_in_a_prompt(token, label_of_token.get(token, word))
            for token, word in enumerate(ids.words)
        )
        """The text of each token as a prompt writes it, which is in quotes if it could be misread."""
        self.thought: int | None = None
        """The placeholder token of a latent thought, if the model has those. It has the last id."""

    def _set_up_labels(self, ids: _Ids) -> None:
        self._label_ids = ids.of_labels
        self._canonical_label_ids = {
            canonical_label(label): token for label, token in ids.of_labels.items()
        }
        self._label_tokens = frozenset(ids.of_labels.values())

    def _set_up_keywords(self, ids: _Ids) -> None:
        """Builds the tables by which a keyword is found, in any case and in its own."""
        # An imported vocabulary may hold more keywords than the format uses.
        in_vocabulary = {
            word.upper(): token for token, word in enumerate(ids.words) if self.is_keyword(token)
        }
        in_format = {word.upper(): token for word, token in ids.of_keywords.items()}
        self._keyword_ids = in_vocabulary | in_format
        """Each keyword's id, by its word in upper case. Of `s` and `S`, the format's one wins."""

        vocabulary_spellings = {ids.words[token] for token in self._keyword_ids.values()}
        self._exact_keywords = vocabulary_spellings | set(ids.of_keywords)
        """The keywords in their own case. Only written so does a keyword win over a label like it."""

    def _set_up_splitting(self, keywords: list[str]) -> None:
        # In a format that writes an edge as `(4,7)`, that is two nodes and not the cell of a grid.
        allows_cells = "(" not in keywords and "[" not in keywords
        self._word_pattern = WORD_WITH_CELLS if allows_cells else WORD

        visible = [word for word in keywords if word.strip()]
        punctuation = [word for word in visible if not word.isalnum()]
        self._splitters = [
            _splitter_at(words, allows_cells) for words in (punctuation, visible) if words
        ]
        """Patterns that cut up a word that was typed without spaces, with the more cautious one first.

        One cuts only at punctuation, as in `4->7`. The other cuts at any keyword, as in `S4E7`.
        """

    def _as_in_a_prompt(self, token: int, word: str) -> str:
        if self.is_keyword(token):
            could_be_misread = needs_quotes(word) and word not in ("|", ",")
        else:
            could_be_misread = needs_quotes(word) or word.upper() in self._keyword_ids
        return quoted(word) if could_be_misread else word

    def add_thought(self) -> None:
        """Appends the placeholder token of a latent thought."""
        self.thought = len(self.words)
        self.words += (THOUGHT_WORD,)
        self._keyword_ids[THOUGHT_WORD] = self.thought
        self._exact_keywords.add(THOUGHT_WORD)

    # Single tokens.

    def __len__(self) -> int:
        return len(self.words)

    @property
    def ids(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.words)}

    def keyword(self, word: str) -> int:
        """Returns the id of a keyword, which may be in any case."""
        return self._keyword_ids[word.upper()]

    def is_keyword(self, token: int) -> bool:
        return token not in self._label_tokens

    def label(self, text: str) -> int:
        """Returns the id of a node's label. Raises if there is no such label."""
        token = self._find_label(text)
        if token is None:
            labels = list(self._label_ids)
            raise GraphmechError(
                f"{text!r} is none of the {len(labels):,} node labels: {_first_few(labels)}"
            )
        return token

    def is_label(self, text: str) -> bool:
        return self._find_label(text) is not None

    def _find_label(self, text: str) -> int | None:
        if text in self._label_ids:
            return self._label_ids[text]
        return self._canonical_label_ids.get(canonical_label(text))

    # Whole texts.

    def decode(self, tokens: Iterable[int]) -> str:
        """Returns the tokens' text. Thoughts are left out, so one text serves any number of them."""
        return " ".join(self.words[token] for token in tokens if token != self.thought)

    def encode(self, text: str, joined: dict[str, Tokens] | None = None) -> Tokens:
        """Returns a text's tokens, less any thoughts. `joined` has words for several tokens, like `1B`."""
        joined = joined or {}
        tokens: list[int] = []
        for word in self._split_into_words(text):
            tokens += self._look_up(word, joined) or self._encode_in_pieces(word, joined)
        return tuple([token for token in tokens if token != self.thought])

    def _split_into_words(self, text: str) -> list[str]:
        words = self._word_pattern.findall(text)
        if "," in self._keyword_ids:
            return words
        return [word for word in words if word != ","]  # it then only separates, as a space does

    def _look_up(self, word: str, joined: dict[str, Tokens]) -> Tokens | None:
        """Returns the tokens of one word, or None if it is unknown.

        It is tried as a keyword in its own case, as a label, as a keyword in any case, and as a joined
        name. Quotes make a label of a word that could be either.
        """
        text = unquoted(word)
        is_quoted_label = word.startswith('"') and text in self._label_ids
        if text in self._exact_keywords and not is_quoted_label:
            return (self.keyword(text),)
        label = self._find_label(text)
        if label is not None:
            return (label,)
        if text.upper() in self._keyword_ids:
            return (self.keyword(text),)
        return joined.get(text)

    def _encode_in_pieces(self, word: str, joined: dict[str, Tokens]) -> Tokens:
        """Returns the tokens of several words that were typed as one, such as `S4E7`, or else raises."""
        if word.startswith('"'):
            raise self._unknown_word_error(word)
        unknown_pieces = []
        for splitter in self._splitters:
            pieces = [piece for piece in splitter.split(word) if piece]
            encoded = [self._look_up(piece, joined) or () for piece in pieces]
            if all(encoded):
                return tuple([token for tokens in encoded for token in tokens])
            unknown_pieces.append(pieces[encoded.index(())])
        raise self._unknown_word_error(unknown_pieces[0] if unknown_pieces else word)

    def _unknown_word_error(self, word: str) -> GraphmechError:
        advice = None if word.isdecimal() else suggestion(unquoted(word), self.words)
        if not advice:
            labels = [self.words[token] for token in self._label_ids.values()]
            advice = f"the model knows only {len(labels):,} node labels: {_first_few(labels)}"
        return GraphmechError(f"unknown token {word!r} in the prompt; {advice}")

    def labels_in(self, text: str) -> set[str]:
        """Returns the words of one example that are no keywords, whether or not they are known labels.

        A keyword may be written in any case, so `s` is the keyword `S` in `s 1 e 2`. But a text that
        writes `S` in its own case means something else by `s`, so that is a label in `S s E t`.
        """
        quoted_words, bare_words = self._quoted_and_bare_words(text)
        written_in_own_case = {word.upper() for word in bare_words & self._exact_keywords}

        labels = set()
        for word in bare_words - self._exact_keywords:
            resembles_keyword = word.upper() in self._keyword_ids
            if not resembles_keyword or word.upper() in written_in_own_case:
                labels.add(word)
        for word in quoted_words:
            # A quoted word is a label. The exception is a keyword that is white space, such as a line
            # break, since quotes are the only way to write that.
            is_blank_keyword = not word.strip() and word in self._keyword_ids
            if not is_blank_keyword:
                labels.add(word)
        return {canonical_label(label) or label for label in labels}

    def _quoted_and_bare_words(self, text: str) -> tuple[set[str], set[str]]:
        """Returns the words that a text has in quotes, and the others, which are cut at punctuation."""
        quoted_words: set[str] = set()
        bare_words: set[str] = set()
        for word in set(self._split_into_words(text)):
            if word.startswith('"'):
                quoted_words.add(unquoted(word))
            elif self._splitters and not word.isalnum():
                cautious_splitter = self._splitters[0]
                bare_words.update(piece for piece in cautious_splitter.split(word) if piece)
            else:
                bare_words.add(word)
        return quoted_words, bare_words


def _splitter_at(keywords: list[str], allows_cells: bool) -> re.Pattern[str]:
    """Returns a pattern whose `split` cuts a word around these keywords, and keeps them as pieces."""
    longest_first = sorted(keywords, key=len, reverse=True)
    alternatives = [re.escape(word) for word in longest_first]
    if allows_cells:
        alternatives.insert(0, CELL.pattern)
    return re.compile(f"({'|'.join(alternatives)})", re.IGNORECASE)


def _first_few(words: Sequence[str]) -> str:
    shown = " ".join(word.strip() for word in words[:_MAX_SHOWN_WORDS])
    return f"{shown} ..." if len(words) > _MAX_SHOWN_WORDS else shown
