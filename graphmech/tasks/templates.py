"""A format's templates as words, checked so that whatever they write can be read back."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphmech.config.format import FormatSettings
from graphmech.errors import GraphmechError
from graphmech.tasks.vocab import SPECIALS, START, unquoted

NODE = "{}"
_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|\{[^{}]*\}|[|,]|[^\s|,"{]+|\S')

Words = list[str | int]
"""A keyword, or the number of a node: in the query, in the edge or in the step."""


class Terms(NamedTuple):
    """The attributes of a task that its layout depends on."""

    query_forms: Sequence[str]
    symbols: Sequence[str]
    node_names: Sequence[str]
    part_names: Sequence[str]
    answers_are_paths: bool
    scratchpad_end: str


class Templates(NamedTuple):
    prompts: dict[str, tuple[Words, Words]]
    """For each query form, what stands before the edge list and what stands after it."""
    edge: Words
    between_edges: Words
    step: Words
    between_steps: Words
    end: Words
    has_start: bool
    """Whether all prompts open with one keyword."""
    starts_at_root: bool
    """Whether prompts name only the goal, so that the path starts at the root above it."""

    @property
    def keywords(self) -> list[str]:
        parts = [*(part for prompt in self.prompts.values() for part in prompt), *self[1:6]]
        return list(dict.fromkeys(word for part in parts for word in part if isinstance(word, str)))


def _words(key: str, text: str, names: Sequence[str] = (), unwritten: Sequence[str] = ()) -> Words:
    """`text` must name each node once, but for the `unwritten` ones."""
    written = _WORD.findall(text)
    slots = [f"{{{name}}}" for name in names]
    needed = [f"{{{name}}}" for name in names if name not in unwritten]
    if Counter(word for word in written if word[0] in "{}") != Counter(needed):
        wanted = f"each of {', '.join(slots)} once, and no other field" if slots else "no field"
        raise GraphmechError(f"format.{key} is {text!r}; it must have {wanted}")
    return [slots.index(word) if word in slots else unquoted(word) for word in written]


def opened_with(opening: Sequence[str], prompt: str, vocabulary: Sequence[str]) -> str:
    """The template as a tokenizer would feed it: `<s> {edges} ...` for an opening of `["<s>"]`."""
    if opening and SPECIALS[START] not in vocabulary:
        prompt = prompt.strip().removeprefix(SPECIALS[START])
    if list(map(unquoted, _WORD.findall(prompt)[: len(opening)])) == list(opening):
        return prompt
    return " ".join([*map(json.dumps, opening), prompt.strip()])


def without_word(template: str, word: str) -> str:
    """Remove a keyword: without its comma, `{source} , {target}` is `{source} {target}`."""
    return " ".join(kept for kept in _WORD.findall(template) if unquoted(kept) != word)


def keywords_in(template: str) -> list[str]:
    return [unquoted(word) for word in _WORD.findall(template) if word[0] not in "{}"]


def names_in_query(form: str, terms: Terms, stem: str) -> Sequence[str]:
    """The task's own, or else numbered ones such as `node1`."""
    count = form.split().count(NODE)
    numbered = [f"{stem}{n + 1}" for n in range(count)]
    return terms.node_names if len(terms.node_names) == count else numbered


def _starts_at_root(settings: FormatSettings, terms: Terms) -> bool:
    asks_for_a_path = terms.answers_are_paths and tuple(terms.node_names) == ("start", "goal")
    names_the_start = "{start}" in settings.prompt or "{query}" in settings.prompt
    return asks_for_a_path and settings.lists_edges and not names_the_start


def _prompt(settings: FormatSettings, form: str, terms: Terms) -> tuple[Words, Words]:
    names = names_in_query(form, terms, "node")
    unwritten = ["start"] if _starts_at_root(settings, terms) else []
    text = settings.prompt.replace("{query}", " {query} ")
    words: Words = []
    fields = ["query"] if "{query}" in text else names
    for word in _words("prompt", text, [*fields, *["edges"] * settings.lists_edges], unwritten):
        if word == 0 and "{query}" in text:
            numbers = iter(range(len(names)))
            words += [next(numbers) if one == NODE else one for one in form.split()]
        else:
            words.append(-1 if word == len(fields) else word)
    if not settings.lists_edges:
        starts_with_a_word = bool(words) and isinstance(words[0], str)
        opening = int(starts_with_a_word and not text.lstrip().startswith("{"))
        return words[:opening], words[opening:]
    return words[: words.index(-1)], words[words.index(-1) + 1 :]


def read_templates(settings: FormatSettings, terms: Terms) -> Templates:
    forms, walks_edges = terms.query_forms, "{node}" not in settings.step
    found = Templates(
        {form: _prompt(settings, form, terms) for form in forms},
        _words("edge", settings.edge, ["source", "target"]),
        _words("between_edges", settings.between_edges),
        _words("step", settings.step, ["source", "target"] if walks_edges else ["node"]),
        _words("between_steps", settings.between_steps),
        _words("end", settings.end),
        not settings.prompt.lstrip().startswith("{"),
        _starts_at_root(settings, terms),
    )
    in_list, in_answer = found.edge + found.between_edges, found.step + found.between_steps
    closers = [after[0] if after else 0 for _, after in found.prompts.values()]
    spellings = Counter(word.upper() for word in found.keywords)
    differ_in_case = max(spellings.values(), default=0) > 1
    doubts = {
        "nothing marks where the edge list ends; follow {edges} with a keyword that no edge holds": (
            settings.lists_edges and any(isinstance(one, int) or one in in_list for one in closers)
        ),
        "nothing marks where an answer ends; give format.end a keyword that no step holds": (
            found.end[0] in in_answer if found.end else not terms.answers_are_paths
        ),
        "it gives different questions one text; use {query} in format.prompt": (
            len({str(prompt) for prompt in found.prompts.values()}) < len(forms)
            or not all(before + after for before, after in found.prompts.values())
        ),
        "two of its keywords differ only in case; rename one": differ_in_case,
        "a step must write {source} before {target}": (
            walks_edges and found.step.index(0) > found.step.index(1)
        ),
        "this task's answers are no paths, so leave format.step and format.between_steps alone": (
            in_answer != [0] and not terms.answers_are_paths
        ),
    }
    for doubt in (doubt for doubt, holds in doubts.items() if holds):
        raise GraphmechError(f"the format cannot be read back without doubt: {doubt}")
    return found
