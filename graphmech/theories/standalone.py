"""The part of every `program.py` that is the same. It is copied there, so it imports only from Python.

It has three parts. `most_votes` is a helper that theories call. `arguments_at_each_token` works out a
theory's arguments, for `program.py` and for graphmech's tests alike. `said_by` runs a theory on a typed
prompt, and the rest of the file parses that prompt for it. The task comes as plain data, `TaskFacts`.

`rules/script.py` makes the copy. It drops this docstring, and puts the theory between the imports and
the first function.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple


def most_votes(*sets: set, among: set | None = None) -> set:
    """Returns the nodes that most sets hold. A set of one node counts twice.

    If `among` is given, only its nodes can win, and they all do if none has a vote.
    """
    candidates = set().union(*sets) if among is None else among
    votes = dict.fromkeys(candidates, 0)
    for nodes in sets:
        weight = 2 if len(nodes) == 1 else 1
        for node in candidates:
            if node in nodes:
                votes[node] += weight
    highest = max(votes.values(), default=0)
    return {node for node in candidates if votes[node] == highest}


TaskFacts = dict[str, Any]
"""A task as plain data. A word is the text of one token, and a role is the part that a token plays.

A theory's arguments are worked out from these keys:

    given           for each role that names a node: its argument, and which word of the name it is
    labels          for the words of each node's name: its label
    world           under "after" and "before", each label's neighbours in the world, if the theory asks

Parsing a typed prompt needs these too:

    vocabulary      all words
    keywords        for each keyword: its role in an answer
    joined          for a name of several words that is typed as one, such as `1B`: those words
    prompts         for each form of prompt: the slots before the edge list, and the slots after it
    edge, between   the slots of one edge, and those between two edges
    thoughts        how many latent thoughts follow the prompt
    scratchpad_end  the keyword that ends the scratchpad, or None if the task has none
    answer          the roles that the words of an answer's nodes take in turn
    repeats         how many of the last of those roles come round again when they run out
"""
Slots = list[tuple[str | None, str]]
"""A stretch of a prompt's format. Each token has its keyword, or None for a node, and its role."""


def arguments_at_each_token(
    words: Sequence[str], roles: Sequence[str], task: TaskFacts, first: int
) -> Iterator[tuple[dict[str, Any], int]]:
    """Yields the arguments that a theory may ask for after each token, from position `first` on.

    With them comes how many words of an unfinished node's name have been written, which is 0 unless names
    take several words. After `4 5 S 4 E 5 PATH 4` they include `edges=[("4", "5")]` and `current="4"`.
    """
    labels = task["labels"]
    words_per_name = len(next(iter(labels)))
    thought_count = sum(role.startswith("thought@") for role in roles)
    nodes_by_argument: dict[str, list[str]] = {"source": [], "target": []}
    answer_nodes: list[str] = []
    edges = None
    for position, role in enumerate(roles):
        unfinished_name: tuple[str, ...] = ()
        if role in task["given"]:
            argument, index_in_name = task["given"][role]
            name_so_far = tuple(words[position - index_in_name : position + 1])
            if len(name_so_far) % words_per_name:
                unfinished_name = name_so_far
            else:
                node = labels.get(name_so_far, " ".join(name_so_far))
                nodes_by_argument.setdefault(argument, []).append(node)
                if role.startswith("answer"):
                    answer_nodes.append(node)
        if position < first:
            continue

        if edges is None:  # the whole list has been read by now
            edges = list(zip(nodes_by_argument["source"], nodes_by_argument["target"], strict=True))
        arguments = _node_arguments(nodes_by_argument, answer_nodes, task)
        if unfinished_name:
            arguments["begun"] = _nodes_that_begin_with(unfinished_name, nodes_by_argument, task)
        arguments["edges"] = edges
        arguments["thoughts"] = thought_count
        arguments["at"] = name_of_role(role)
        yield arguments, len(unfinished_name)


def _node_arguments(
    nodes_by_argument: dict[str, list[str]], answer_nodes: list[str], task: TaskFacts
) -> dict[str, Any]:
    """Returns the arguments that hold a node or a set of nodes, given all the nodes read so far."""
    latest_nodes = {
        argument: nodes[-1]
        for argument, nodes in nodes_by_argument.items()
        if argument not in ("source", "target")
    }
    arguments: dict[str, Any] = dict(latest_nodes)
    for side, neighbours in task["world"].items():
        for argument, node in latest_nodes.items():
            arguments[f"recalled_{side}_{argument}"] = frozenset(neighbours.get(node, ()))
    arguments["written"] = frozenset(answer_nodes)
    path = nodes_by_argument.get("current", [])
    if len(path) > 1:
        arguments["previous"] = path[-2]
    if "noted" in nodes_by_argument:
        arguments["scratchpad"] = frozenset(nodes_by_argument["noted"])
    return arguments


def _nodes_that_begin_with(
    start: tuple[str, ...], nodes_by_argument: dict[str, list[str]], task: TaskFacts
) -> frozenset[str]:
    """Returns those of the nodes read so far whose name begins with these words."""
    read_so_far = {node for nodes in nodes_by_argument.values() for node in nodes}
    matching = (label for name, label in task["labels"].items() if name[: len(start)] == start)
    return frozenset(read_so_far.intersection(matching))


def name_of_role(role: str) -> str:
    """Returns the argument `at` after a token of this role: `PATH` for the keyword's role `'PATH'`."""
    if role.startswith("thought@"):
        return "thought"
    return role[1:-1] if role.startswith("'") else role


def names_a_set(name: str) -> bool:
    """Tells whether the argument of this name is a set of nodes."""
    return name in ("written", "scratchpad", "begun") or name.startswith("recalled_")


def unknown_value(name: str) -> frozenset[str] | None:
    """Returns what a theory gets for an argument that has no value yet, such as `previous` at first."""
    return frozenset() if names_a_set(name) else None


def is_required(parameter: inspect.Parameter) -> bool:
    """Tells whether a function cannot be called without a value for this parameter."""
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def said_by(theory: Callable[..., set], text: str, task: TaskFacts) -> set[str]:
    """Returns the words that a theory allows after a typed prompt."""
    words, roles = _parse_prompt(text, task)
    [(known, index_in_name)] = arguments_at_each_token(words, roles, task, len(words) - 1)
    # There is no model here to hold a claim against, so `look` only returns its edges.
    known["look"] = lambda heads, kept, at=None, node=None, thought=None: list(kept)
    arguments: dict[str, Any] = {}
    for name, parameter in inspect.signature(theory).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= known
        elif name in known:
            arguments[name] = known[name]
        elif is_required(parameter):
            arguments[name] = unknown_value(name)
    # A theory says whole nodes, and the model only the next word of a node's name.
    next_word = {label: spelling[index_in_name] for spelling, label in task["labels"].items()}
    return {next_word.get(said, said) for said in theory(**arguments) if said is not None}


class _ParsedPrompt(NamedTuple):
    words: list[str]
    roles: list[str]
    answer: list[str]
    """The words that were typed after the prompt."""


def _parse_prompt(text: str, task: TaskFacts) -> tuple[list[str], list[str]]:
    """Returns a typed prompt's words as the model sees them, and the role of each."""
    # The task sets the number of thoughts, however many were typed.
    typed = [word for word in _split_into_words(text, task) if word != "<THOUGHT>"]
    for before_list, after_list in task["prompts"]:
        prompt = _parse_in_form(typed, before_list, after_list, task)
        if prompt is None:
            continue
        thought_roles = [f"thought@{number}" for number in range(1, task["thoughts"] + 1)]
        words = prompt.words + ["<THOUGHT>"] * len(thought_roles) + prompt.answer
        roles = prompt.roles + thought_roles + _roles_in_answer(prompt.answer, task)
        return words, roles
    raise ValueError("this is not an edge list with a query")


_QUOTED_LABEL = r'"(?:[^"\\]|\\.)*"'
_GRID_CELL = r"[(\[] *[\w.+-]+(?: *, *[\w.+-]+)+ *[)\]]"
"""A label such as `(2, 3)`, which is one word despite its comma and spaces."""


def _split_into_words(text: str, task: TaskFacts) -> list[str]:
    """Returns the model's words for a typed text: `4 5|5 7 s 4` gives 4, 5, |, 5, 7, S and 4."""
    keywords = task["keywords"]
    lexicon = _Lexicon(task)
    # In a format that writes an edge as `(4,7)`, that is no cell of a grid.
    has_bracket_keywords = "(" in keywords or "[" in keywords
    cell_patterns = [] if has_bracket_keywords else [_GRID_CELL]

    # The text is first cut into chunks at spaces, bars, commas and quotes.
    unquoted_piece = "|".join([*cell_patterns, r'[^\s|,"]'])
    chunk_pattern = rf'{_QUOTED_LABEL}|[|,]|(?:{unquoted_piece})+|"'
    # Spaces are optional beside a symbol, so an unknown chunk such as `4->5` is cut again at those.
    symbols = sorted((word for word in keywords if not word.isalnum()), key=len, reverse=True)
    matches_nothing = "$^"
    symbol_pattern = "|".join([*cell_patterns, *map(re.escape, symbols)]) or matches_nothing

    words: list[str] = []
    for chunk in re.findall(chunk_pattern, text):
        if chunk == "," and chunk not in keywords:
            continue
        if lexicon.words_for(chunk):
            pieces = [chunk]
        else:
            pieces = [piece for piece in re.split(f"(?i)({symbol_pattern})", chunk) if piece]
        for piece in pieces:
            piece_words = lexicon.words_for(piece)
            if piece_words is None:
                raise ValueError(f"unknown token {chunk!r} in the prompt")
            words += piece_words
    return words


class _Lexicon:
    """Looks up the ways in which a user may type a keyword or a label."""

    def __init__(self, task: TaskFacts) -> None:
        self.keywords = task["keywords"]
        self.keywords_by_upper_case = {word.upper(): [word] for word in self.keywords}
        labels = {word: [word] for word in task["vocabulary"] if word not in self.keywords}
        without_quotes = {json.loads(word): [word] for word in labels if word.startswith('"')}
        self.labels: dict[str, list[str]] = task["joined"] | without_quotes | labels

    def words_for(self, typed: str) -> list[str] | None:
        """Returns the words that a piece of text stands for, or None if it is unknown.

        A keyword may be typed in any case, but a label that is spelled exactly so wins over that.
        """
        if typed.startswith('"'):
            label = json.loads(typed, strict=False)
            return self.labels.get(label) or self.keywords_by_upper_case.get(label.upper())
        if typed in self.keywords:
            return [typed]
        return (
            self.labels.get(typed)
            or self.labels.get(typed.replace(" ", ""))
            or self.keywords_by_upper_case.get(typed.upper())
        )


class _SlotReader:
    """Matches typed words to slots from left to right, and gathers the words that it takes."""

    def __init__(self, typed: list[str], task: TaskFacts) -> None:
        self.keywords = task["keywords"]
        self.unread = list(typed)
        self.words: list[str] = []
        self.roles: list[str] = []

    def comes_next(self, slots: Slots) -> bool:
        """Tells whether the next words have the slots' keywords, and nodes in the other slots."""
        next_words = self.unread[: len(slots)]
        keywords = [word if word in self.keywords else None for word in next_words]
        return keywords == [keyword for keyword, _ in slots]

    def take(self, slots: Slots) -> None:
        self.words += self.unread[: len(slots)]
        self.roles += [role for _, role in slots]
        self.skip(slots)

    def skip(self, slots: Slots) -> None:
        del self.unread[: len(slots)]

    def supply(self, slots: Slots) -> None:
        """Adds the slots' keywords as if they had been typed."""
        for keyword, role in slots:
            assert keyword is not None
            self.words.append(keyword)
            self.roles.append(role)


def _parse_in_form(
    typed: list[str], before_list: Slots, after_list: Slots, task: TaskFacts
) -> _ParsedPrompt | None:
    """Parses the words as one form of prompt, or returns None if they do not have that form.

    The form's first and last keyword, such as `<START>` and `PATH`, may be left out.
    """
    reader = _SlotReader(typed, task)
    first_keyword = before_list[0][0] if before_list else None
    if first_keyword and not reader.comes_next(before_list[:1]):
        reader.unread.insert(0, first_keyword)
    if not reader.comes_next(before_list):
        return None
    reader.take(before_list)

    _read_edge_list(reader, task["edge"], task["between"])

    last_keyword = after_list[-1][0]
    # In a form as short as `<START> edges KEYWORD`, that keyword is the whole query.
    may_be_left_out = len(before_list) + len(after_list) > 2
    if last_keyword and may_be_left_out and not reader.comes_next(after_list):
        reader.unread.insert(len(after_list) - 1, last_keyword)
    if not reader.comes_next(after_list):
        return None
    reader.take(after_list)
    return _ParsedPrompt(reader.words, reader.roles, answer=reader.unread)


def _read_edge_list(reader: _SlotReader, edge: Slots, separator: Slots) -> None:
    """Takes edges while they come. The model gets one separator between two, however many were typed."""
    is_first_edge = True
    while True:
        while separator and reader.comes_next(separator):
            reader.skip(separator)
        if not edge or not reader.comes_next(edge):
            return
        if not is_first_edge:
            reader.supply(separator)
        reader.take(edge)
        is_first_edge = False


def _roles_in_answer(answer: list[str], task: TaskFacts) -> list[str]:
    """Returns the role of each word of an answer.

    Keywords and the scratchpad have roles of their own. The other words take those of `task["answer"]`
    in turn, and when these run out, the last `task["repeats"]` of them come round again. In a path, all
    of them do. In other answers the roles count the nodes since the last keyword, as `answer@1`,
    `answer@2` and so on, so a keyword starts them anew.
    """
    node_roles = task["answer"]
    counts_from_keyword = task["repeats"] < len(node_roles)
    is_in_scratchpad = task["scratchpad_end"] is not None
    roles = []
    next_role = 0
    for word in answer:
        if word in task["keywords"]:
            roles.append(task["keywords"][word])
            if word == task["scratchpad_end"]:
                is_in_scratchpad = False
            if counts_from_keyword:
                next_role = 0
        elif is_in_scratchpad:
            roles.append("scratchpad")
        else:
            roles.append(node_roles[next_role])
            next_role += 1
            if next_role == len(node_roles):
                next_role -= task["repeats"]
    return roles
