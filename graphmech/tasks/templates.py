"""Parses the templates of a prompt format, and refuses a format whose text could not be read back.

A template is a text of keywords and *fields*, such as `( {source} , {target} )`. Parsed, it is a list of
`Words`, in which each field has become the number of a node: `["(", 0, ",", 1, ")"]`. `layout.py` makes
tokens of those.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphmech.config.format import FormatSettings
from graphmech.errors import GraphmechError
from graphmech.tasks.spelling import QUOTED_TEXT, unquoted
from graphmech.tasks.vocab import SPECIALS, START

_NODE_IN_QUERY_FORM = "{}"
_TEMPLATE_WORD = re.compile(QUOTED_TEXT + r'|\{[^{}]*\}|[|,]|[^\s|,"{]+|\S')
"""A quoted keyword, a field, a bar or a comma, a bare keyword, or else any stray character."""

Words = list[str | int]
"""A parsed template. A string is a keyword, and a number is the index of a field, such as `{goal}`.

In finished `Templates`, each field that is left is a node of the query, the edge or the step.
"""


class TaskSyntax(NamedTuple):
    """The attributes of a task on which its layout depends. `Task` explains each."""

    query_forms: Sequence[str]
    symbols: Sequence[str]
    node_names: Sequence[str]
    part_names: Sequence[str]
    answers_are_paths: bool
    scratchpad_end: str


class Templates(NamedTuple):
    """All the parsed templates of a format, for one task."""

    prompts: dict[str, tuple[Words, Words]]
    """For each query form, what stands before the edge list and what stands after it."""
    edge: Words
    between_edges: Words
    step: Words
    between_steps: Words
    end: Words
    opens_with_keyword: bool
    """Whether all prompts open with the same keyword, such as `<START>`."""
    starts_at_root: bool
    """Whether prompts name only the goal, so that the path starts at the root above it."""

    @property
    def keywords(self) -> list[str]:
        """Every keyword of the templates, in the order of first use."""
        words: Words = []
        for before, after in self.prompts.values():
            words += before + after
        words += self.edge + self.between_edges + self.step + self.between_steps + self.end
        return list(dict.fromkeys(word for word in words if isinstance(word, str)))


def read_templates(settings: FormatSettings, syntax: TaskSyntax) -> Templates:
    """Returns the format's parsed templates. Raises if what they write would be ambiguous."""
    step_fields = ["node"] if "{node}" in settings.step else ["source", "target"]
    templates = Templates(
        prompts={form: _parse_prompt(settings, form, syntax) for form in syntax.query_forms},
        edge=_parse_template("edge", settings.edge, ["source", "target"]),
        between_edges=_parse_template("between_edges", settings.between_edges),
        step=_parse_template("step", settings.step, step_fields),
        between_steps=_parse_template("between_steps", settings.between_steps),
        end=_parse_template("end", settings.end),
        opens_with_keyword=_opens_with_keyword(settings),
        starts_at_root=_starts_at_root(settings, syntax),
    )
    if problem := _find_ambiguity(templates, settings, syntax):
        raise GraphmechError(f"the format cannot be read back without doubt: {problem}")
    return templates


def node_count(form: str) -> int:
    """Returns how many nodes a query form takes, which is 2 for `S {} E {} PATH`."""
    return form.split().count(_NODE_IN_QUERY_FORM)


def query_node_names(form: str, syntax: TaskSyntax, prefix: str) -> Sequence[str]:
    """Returns the task's names for the nodes of a query form, or else the prefix with 1, 2 and so on."""
    count = node_count(form)
    if len(syntax.node_names) == count:
        return syntax.node_names
    return [f"{prefix}{n + 1}" for n in range(count)]


def _is_field(word: str) -> bool:
    """Returns whether a word is a field. A stray brace counts as one, so that it is refused."""
    return word.startswith(("{", "}"))


def _parse_template(
    key: str, template: str, fields: Sequence[str] = (), omitted: Sequence[str] = ()
) -> Words:
    """Returns the words of the template `format.<key>`, with each field as its index in `fields`.

    Raises unless the template has each of the fields exactly once, apart from the `omitted` ones.
    """
    words = _TEMPLATE_WORD.findall(template)
    in_braces = [f"{{{field}}}" for field in fields]
    required = [f"{{{field}}}" for field in fields if field not in omitted]
    if Counter(filter(_is_field, words)) != Counter(required):
        rule = f"each of {', '.join(in_braces)} once, and no other field" if fields else "no field"
        raise GraphmechError(f"format.{key} is {template!r}; it must have {rule}")
    return [in_braces.index(word) if word in in_braces else unquoted(word) for word in words]


def _parse_prompt(settings: FormatSettings, form: str, syntax: TaskSyntax) -> tuple[Words, Words]:
    """Returns the words of a prompt before its edge list, and those after it.

    A template either takes the task's query form whole, as `{query}`, or words the question itself, with
    a field for each node, such as `{goal}`. For the form `S {} E {} PATH`, the default template
    `<START> {edges} {query}` gives `["<START>"]` and `["S", 0, "E", 1, "PATH"]`.
    """
    takes_whole_form = "{query}" in settings.prompt
    fields = ["query"] if takes_whole_form else list(query_node_names(form, syntax, "node"))
    if settings.lists_edges:
        fields.append("edges")
    omitted = ["start"] if _starts_at_root(settings, syntax) else []
    template = settings.prompt.replace("{query}", " {query} ")
    words = _parse_template("prompt", template, fields, omitted)

    if settings.lists_edges:
        edges_field = (
            len(fields) - 1
        )  # `words` has each field as its index, and `{edges}` is the last
        edges_position = words.index(edges_field)
        before, after = words[:edges_position], words[edges_position + 1 :]
    elif _opens_with_keyword(settings):
        before, after = words[:1], words[1:]  # the empty list counts as following that keyword
    else:
        before, after = [], words

    if takes_whole_form:
        return _with_query_form(before, form), _with_query_form(after, form)
    return before, after


def _with_query_form(words: Words, form: str) -> Words:
    """Returns the words with their only field, which is `{query}`, replaced by those of a query form."""
    node_numbers = iter(range(node_count(form)))
    form_words: Words = [
        next(node_numbers) if word == _NODE_IN_QUERY_FORM else word for word in form.split()
    ]
    expanded: Words = []
    for word in words:
        expanded += form_words if isinstance(word, int) else [word]
    return expanded


def _opens_with_keyword(settings: FormatSettings) -> bool:
    return not settings.prompt.lstrip().startswith("{")


def _starts_at_root(settings: FormatSettings, syntax: TaskSyntax) -> bool:
    asks_for_a_path = syntax.answers_are_paths and tuple(syntax.node_names) == ("start", "goal")
    names_the_start = "{start}" in settings.prompt or "{query}" in settings.prompt
    return asks_for_a_path and settings.lists_edges and not names_the_start


def _find_ambiguity(
    templates: Templates, settings: FormatSettings, syntax: TaskSyntax
) -> str | None:
    """Returns why examples in this format could not be read back, or None if they can."""
    prompts = templates.prompts.values()
    edge_list_words = templates.edge + templates.between_edges
    step_words = templates.step + templates.between_steps

    if settings.lists_edges:
        for _, after in prompts:
            if not after or isinstance(after[0], int) or after[0] in edge_list_words:
                return (
                    "nothing marks where the edge list ends; "
                    "follow {edges} with a keyword that no edge holds"
                )

    # A path needs no end token, since it ends at its goal.
    end_is_clear = templates.end[0] not in step_words if templates.end else syntax.answers_are_paths
    if not end_is_clear:
        return "nothing marks where an answer ends; give format.end a keyword that no step holds"

    prompts_are_distinct = len({str(prompt) for prompt in prompts}) == len(syntax.query_forms)
    has_empty_prompt = any(not before and not after for before, after in prompts)
    if not prompts_are_distinct or has_empty_prompt:
        return "it gives different questions one text; use {query} in format.prompt"

    if len({word.upper() for word in templates.keywords}) < len(templates.keywords):
        return "two of its keywords differ only in case; rename one"

    step_nodes = [word for word in templates.step if isinstance(word, int)]
    if step_nodes != sorted(step_nodes):
        return "a step must write {source} before {target}"

    step_is_one_bare_node = len(step_words) == 1
    if not syntax.answers_are_paths and not step_is_one_bare_node:
        return (
            "this task's answers are no paths, so leave format.step and format.between_steps alone"
        )
    return None


# Editing the text of a template, to fit the vocabulary of an imported model.


def with_bos_tokens(opening: Sequence[str], prompt: str, vocabulary: Sequence[str]) -> str:
    """Returns a prompt template that starts with the `opening`, which is a tokenizer's BOS tokens.

    They take the place of our `<START>` if the model's vocabulary lacks that. So with `["<s>"]`, the
    template `<START> {edges} {query}` becomes `"<s>" {edges} {query}`.
    """
    if opening and SPECIALS[START] not in vocabulary:
        prompt = prompt.strip().removeprefix(SPECIALS[START])
    first_words = [unquoted(word) for word in _TEMPLATE_WORD.findall(prompt)[: len(opening)]]
    if first_words == list(opening):
        return prompt
    return " ".join([*map(json.dumps, opening), prompt.strip()])


def without_word(template: str, word: str) -> str:
    """Returns a template without a keyword: less its comma, `{source} , {target}` is `{source} {target}`."""
    return " ".join(other for other in _TEMPLATE_WORD.findall(template) if unquoted(other) != word)


def keywords_in(template: str) -> list[str]:
    return [unquoted(word) for word in _TEMPLATE_WORD.findall(template) if not _is_field(word)]
