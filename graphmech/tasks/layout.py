"""Writes examples as tokens, and says what each token of an example is.

A `Layout` turns each template of a format into a list of `Slot`s, one for each token. The edge template
`{source} {target}` becomes two slots, for example. A prompt is then

    before[form]   edge   between_edges   edge   after[form]    any thoughts
    <START>        1 2    |               2 4    S 1 E 4 PATH

and an answer is `step`, `between_steps`, `step` and so on, and then `end`. Filling the slots with nodes
writes an example (`Layout.example`), and reading off their roles describes it (`Layout.tokens`).

A node's *name* is the tuple of tokens that stands for it, and each of those is a *part* of the name.
Most tasks' names have one part.
"""

import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from graphmech.config.format import FormatSettings
from graphmech.config.settings import MAX_PROMPT_TOKENS
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.tasks.example import Example, Query
from graphmech.tasks.roles import LISTED, SCRATCHPAD, EdgeSpan, Role, Segment, Token, thought_role
from graphmech.tasks.templates import TaskSyntax, Templates, Words, query_node_names, read_templates
from graphmech.tasks.vocab import SPECIALS, Tokens, Vocab

_MAX_ANSWER_STEPS = 24
"""A model may write so many steps before it is cut off, or more where the reference answer is long."""
_MAX_NUMBERED_NODES = 6
"""In an answer that is no path, so many nodes after a keyword each have a role of their own."""
_MAX_NODES_TO_CACHE_EDGES = 300
"""The cache of written edges grows with the square of the number of nodes."""
_RESERVED_ROLE_NAMES = (*LISTED, "scratchpad", "answer")


class Slot(NamedTuple):
    """One token of a template: either a fixed keyword, or one part of the name of a node."""

    role: Role
    keyword: int | None = None
    """The keyword's token, or None in the slot of a node."""
    node: int = 0
    """Which of the template's nodes fills it. In an edge, 0 is the source and 1 the target."""
    part: int = 0
    """Which token of that node's name fills it."""


class Layout:
    max_tokens = MAX_PROMPT_TOKENS
    """The model's context length."""

    def __init__(
        self, settings: FormatSettings, syntax: TaskSyntax, node_words: Sequence[tuple[str, ...]]
    ) -> None:
        """`node_words` holds the words of each node's name, such as `[("1", "A"), ("1", "B")]`."""
        templates = read_templates(settings, syntax)
        self.lists_edges = settings.lists_edges
        self.starts_at_root = templates.starts_at_root
        self.vocab = _make_vocab(settings, templates, syntax, node_words)
        self.thoughts = 0
        """How many latent thoughts end each prompt."""

        self._set_up_nodes(node_words, syntax)
        self._set_up_edge_list(templates)
        self._set_up_queries(templates, syntax)
        self._set_up_answers(templates, syntax)
        self._set_up_answer_roles(syntax)

    def _set_up_nodes(self, node_words: Sequence[tuple[str, ...]], syntax: TaskSyntax) -> None:
        self._node_words = node_words
        self.names = [tuple(map(self.vocab.label, words)) for words in node_words]
        """The token ids of each node's name."""
        self.node_of = {name: node for node, name in enumerate(self.names)}
        for node, name in enumerate(self.names):
            if self.node_of[name] != node:
                raise GraphmechError(
                    f"several nodes are named {' '.join(node_words[node])!r}; "
                    "set graph.label to an attribute that tells them apart"
                )

        part_names = syntax.part_names or [f"part {n + 1}" for n in range(len(node_words[0]))]
        self.parts = [_safe_in_a_role(name) for name in part_names] if len(part_names) > 1 else [""]
        """What each token of a name is called, such as `["id", "letter"]`. A lone token is called ""."""

    def _set_up_edge_list(self, templates: Templates) -> None:
        self.edge = self._slots(templates.edge, "list", ["source", "target"], " in an edge")
        separator = Role("list", "separator", "separator")
        self.between_edges = [
            Slot(separator, self.vocab.keyword(str(word))) for word in templates.between_edges
        ]
        self.between = self.write(self.between_edges, ())
        """The tokens that separate two edges."""
        self._edge_cache: dict[Edge, Tokens] = {}

    def _set_up_queries(self, templates: Templates, syntax: TaskSyntax) -> None:
        self.before: dict[str, list[Slot]] = {}
        """For each query form, the slots before the edge list."""
        self.after: dict[str, list[Slot]] = {}
        """For each query form, the slots after the edge list."""
        for form, (words_before, words_after) in templates.prompts.items():
            node_names = query_node_names(form, syntax, "query node ")
            before = self._slots(words_before, "query", node_names)
            if templates.opens_with_keyword:
                before[0] = before[0]._replace(role=Role("list", "opening", before[0].role.name))
            self.before[form] = before
            self.after[form] = self._slots(words_after, "query", node_names)

        self._opening, *other_openings = self.before.values()
        names_no_node = all(slot.keyword is not None for slot in self._opening)
        is_same_in_all_forms = all(opening == self._opening for opening in other_openings)
        self.shares_listing = names_no_node and is_same_in_all_forms
        """Whether all prompts about one graph start alike, up to the end of its edge list."""

    def _set_up_answers(self, templates: Templates, syntax: TaskSyntax) -> None:
        self.step = self._slots(templates.step, "answer", ["answer", "answer"])
        self.between_steps = self._slots(templates.between_steps, "answer")
        self.end = self.write(self._slots(templates.end, "answer"), ())
        """The tokens that end an answer. Some formats have none."""
        self.steps_are_edges = any(slot.node == 1 for slot in self.step)
        """Whether a step writes two nodes, as in `4 7 ; 7 2`."""
        self.scratchpad_end = (
            self.vocab.keyword(syntax.scratchpad_end) if syntax.scratchpad_end else None
        )
        self.answer_keywords = {slot.keyword for slot in self.step + self.between_steps}
        """The keywords that an answer may hold before its end."""
        self.answer_keywords |= {self.vocab.keyword(symbol) for symbol in syntax.symbols}

    def _set_up_answer_roles(self, syntax: TaskSyntax) -> None:
        """Sets the roles that an answer's node tokens take in turn, and how those repeat.

        A path of nodes    answer answer answer ...
        A path of edges    answer@1 answer@2 ; answer@1 answer@2 ; ...
        Any other answer   answer@1 answer@2 ... answer@6 answer@6, and from 1 again after a keyword
        """
        if not syntax.answers_are_paths:
            places = list(range(1, _MAX_NUMBERED_NODES + 1))
        elif self.steps_are_edges:
            places = [1, 2]
        else:
            places = [0]  # place 0 means unnumbered: the role is `answer`, and not `answer@0`
        self.answer_roles = [
            Role("answer", "node", "answer", part, place) for place in places for part in self.parts
        ]
        repeating_places = len(places) if syntax.answers_are_paths else 1
        self.repeating_roles = repeating_places * len(self.parts)
        """The number of roles at the end of `answer_roles` that are used again once all are used up."""
        self._keywords_restart_roles = not syntax.answers_are_paths

    def _slots(
        self,
        words: Words,
        segment: Segment,
        node_names: Sequence[str] = (),
        keyword_suffix: str = "",
    ) -> list[Slot]:
        """Returns a template's slots: one for each keyword, and one for each part of each node.

        A node's role is named by `node_names`, and a keyword's by its word and the `keyword_suffix`.
        """
        slots = []
        for word in words:
            if isinstance(word, str):
                token = self.vocab.keyword(word)
                role = Role(segment, "keyword", self.vocab.words[token] + keyword_suffix)
                slots.append(Slot(role, keyword=token))
            else:
                slots += self._node_slots(word, segment, node_names[word])
        return slots

    def _node_slots(self, node_number: int, segment: Segment, node_name: str) -> list[Slot]:
        name = _safe_in_a_role(node_name)
        if segment == "query" and name in _RESERVED_ROLE_NAMES:
            name = f"query {name}"
        # In the edge list, a node's kind is "source" or "target".
        kind = LISTED[node_number] if segment == "list" else "node"
        return [
            Slot(Role(segment, kind, name, part_name), node=node_number, part=part)
            for part, part_name in enumerate(self.parts)
        ]

    # Nodes and their names.

    def write_nodes(self, nodes: Iterable[int]) -> Tokens:
        return tuple([token for node in nodes for token in self.names[node]])

    def read_nodes(self, tokens: Tokens) -> list[int] | None:
        """Returns the nodes that `tokens` name, or None if they hold anything but whole names."""
        try:
            return [self.node_of[name] for name in self.split(tokens)]
        except KeyError:
            return None

    def split(self, tokens: Tokens) -> list[Tokens]:
        """Returns the tokens in pieces as long as a node's name. The last piece may be shorter."""
        length = len(self.parts)
        return [tokens[start : start + length] for start in range(0, len(tokens), length)]

    @cached_property
    def joined_names(self) -> dict[str, Tokens]:
        """The tokens of each node's name, by that name typed as one word, such as `1B`."""
        names = zip(self._node_words, self.names, strict=True)
        return {"".join(words): tokens for words, tokens in names}

    # Writing prompts.

    def write(self, slots: Sequence[Slot], nodes: Sequence[int]) -> Tokens:
        """Returns the tokens of a template whose slots are filled with these nodes."""
        names = self.names
        tokens = [
            names[nodes[node]][part] if keyword is None else keyword
            for _, keyword, node, part in slots
        ]
        return tuple(tokens)

    def _write_edges(self, edges: Sequence[Edge]) -> Tokens:
        """Returns the edge list. Training writes thousands a second, so each edge is cached."""
        cache = self._edge_cache if len(self.names) <= _MAX_NODES_TO_CACHE_EDGES else {}
        for edge in edges:
            if edge not in cache:
                cache[edge] = self.between + self.write(self.edge, edge)
        tokens = [token for edge in edges for token in cache[edge]]
        return tuple(tokens[len(self.between) :])  # no separator stands before the first edge

    def listing(self, graph: Graph) -> Tokens:
        """Returns the prefix that all prompts about the graph share. It is empty if the query is first."""
        if not self.shares_listing:
            return ()
        return self.write(self._opening, ()) + self._write_edges(graph.edges)

    def example(
        self, graph: Graph, query: Query, answer: Tokens = (), listing: Tokens = ()
    ) -> Example:
        """Returns an example with its prompt written. Pass the graph's `listing` if it is at hand.

        The edge (1, 2) with `Query("S {} E {} PATH", (1, 2))` is `<START> 1 2 S 1 E 2 PATH`.
        """
        listing = listing or self.listing(graph)
        question = self.write(self.after[query.form], query.nodes)
        if not self.shares_listing:
            opening = self.write(self.before[query.form], query.nodes)
            question = opening + self._write_edges(graph.edges) + question
        example = Example(graph, query, listing, question, answer)
        example = self.with_thoughts(example, self.thoughts)
        self.check_fits(example.prompt)
        return example

    def truncated(self, listing: Tokens, rng: random.Random) -> Tokens:
        """Returns the listing with a random number of tokens cut from the start of its edge list."""
        opening = listing[: len(self._opening)]
        edge_list = listing[len(self._opening) :]
        cut = rng.randrange(len(edge_list) + 1)
        return opening + edge_list[cut:]

    def edge_opening(self, source: int) -> Tokens | None:
        """Returns a prompt that stops just before the target of its first edge, such as `<START> 4`.

        Returns None if prompts do not open with their edges, or if an edge writes its target first.
        """
        kinds = [slot.role.kind for slot in self.edge]
        target_index = kinds.index("target")
        source_is_first = "source" in kinds[:target_index]
        if not (self.shares_listing and self.lists_edges and source_is_first):
            return None
        return self.write(self._opening + self.edge[:target_index], [source])

    # Latent thoughts. Each has a placeholder token at the end of the prompt.

    def add_thoughts(self, count: int) -> None:
        """Gives the vocabulary a token for a thought, and ends each prompt with so many of them."""
        self.vocab.add_thought()
        self.thoughts = count

    def thoughts_in(self, example: Example) -> int:
        return example.question.count(self.vocab.thought)

    def with_thoughts(self, example: Example, count: int) -> Example:
        """Returns the example with so many thoughts, in place of those that it has."""
        thought = self.vocab.thought
        if thought is None:
            return example
        question = example.question[: len(example.question) - self.thoughts_in(example)]
        return replace(example, question=question + (thought,) * count)

    # Limits on length.

    def check_fits(self, tokens: Tokens) -> None:
        """Raises if the tokens are too many for the model's context."""
        if len(tokens) > self.max_tokens:
            raise GraphmechError(
                f"the prompt has {len(tokens):,} tokens and the limit is {self.max_tokens:,}, which is "
                "the model's positions; list fewer edges (data.max_nodes, data.edge_drop)"
            )

    def answer_limit(self, reference: Example) -> int:
        """Returns the most tokens that the model may write before it is cut off.

        A model with no end token cannot stop, so it writes as many as the reference answer has.
        """
        if not self.end:
            return max(1, len(reference.answer))
        usual_limit = _MAX_ANSWER_STEPS * len(self.step + self.between_steps) + len(self.end)
        limit = max(usual_limit, 2 * len(reference.answer))
        room = self.max_tokens + 1 - len(reference.prompt)  # the last token is never an input
        return min(limit, room)

    # Saying what each token is.

    def tokens(self, example: Example) -> list[Token]:
        """Returns a description of each of the example's tokens: its role, its edge and its node.

        These are not token ids, which `example.tokens` has.
        In `<START> 1 2 | ...`, the 2 is `Token(target, edge=0, node=2)`.
        """
        form, query_nodes = example.query
        edges = example.graph.edges
        tokens = _describe(self.before[form], query_nodes)
        for index, edge in enumerate(edges):
            is_last = index == len(edges) - 1
            slots = self.edge if is_last else self.edge + self.between_edges
            tokens += _describe(slots, edge, index)
        tokens += _describe(self.after[form], query_nodes)
        tokens += [Token(thought_role(n + 1)) for n in range(self.thoughts_in(example))]
        return tokens + self.answer_tokens(example.answer)

    def answer_tokens(self, answer: Tokens) -> list[Token]:
        """Returns a description of each token of any answer, which may be wrong or unfinished.

        The tokens of nodes take the `answer_roles` in turn, as `_set_up_answer_roles` shows.
        """
        tokens_per_node = len(self.parts)
        in_scratchpad = self.scratchpad_end is not None
        role_index = 0
        described = []
        for position, token in enumerate(answer):
            if token == self.scratchpad_end:
                in_scratchpad = False

            if token in self.keyword_roles:
                described.append(Token(self.keyword_roles[token]))
                if self._keywords_restart_roles:
                    role_index = 0
            elif in_scratchpad:
                described.append(Token(SCRATCHPAD, node=self.node_of.get((token,))))
            else:
                index_in_name = role_index % tokens_per_node
                name_start = position - index_in_name
                node = self.node_of.get(answer[name_start : name_start + tokens_per_node])
                described.append(Token(self.answer_roles[role_index], node=node))
                role_index += 1
                if role_index == len(self.answer_roles):
                    role_index -= self.repeating_roles  # back to the first role that repeats
        return described

    def roles(self, example: Example) -> list[Role]:
        return [token.role for token in self.tokens(example)]

    @cached_property
    def keyword_roles(self) -> dict[int, Role]:
        """The role that each keyword has where it stands in an answer."""
        query_keywords = {slot.keyword for slots in self.after.values() for slot in slots}
        in_query_and_answer = query_keywords & self.answer_keywords
        roles = {}
        for token, word in enumerate(self.vocab.words):
            if self.vocab.is_keyword(token):
                name = f"{word} in the answer" if token in in_query_and_answer else word
                roles[token] = Role("answer", "keyword", name)
        return roles

    @cached_property
    def all_roles(self) -> set[Role]:
        """Every role that a token of this layout can have."""
        templates = (self.edge, self.between_edges, *self.before.values(), *self.after.values())
        roles = {slot.role for slots in templates for slot in slots}
        roles.update(thought_role(n + 1) for n in range(self.thoughts))
        roles.update(self.keyword_roles.values())
        roles.update(self.answer_roles)
        if self.scratchpad_end is not None:
            roles.add(SCRATCHPAD)
        return roles

    def written_nodes(self, answer: Tokens) -> list[int]:
        """Returns every node that an answer has named in full so far, outside its scratchpad."""
        nodes = []
        for token in self.answer_tokens(answer):
            opens_a_name = token.role != SCRATCHPAD and token.role.part == self.parts[0]
            if opens_a_name and token.node is not None:
                nodes.append(token.node)
        return nodes

    def current_node(self, answer: Tokens) -> int | None:
        """Returns the node that a partial answer has reached, or None if it has named none yet."""
        nodes = self.written_nodes(answer)
        return nodes[-1] if nodes else None

    def question_text(self, example: Example) -> str:
        """Returns the text of the query and the answer so far, without the edge list."""
        roles = zip(example.tokens, self.roles(example), strict=True)
        return self.vocab.decode(token for token, role in roles if role.segment != "list")

    def spans(self, example: Example) -> list[EdgeSpan]:
        """Returns the token positions of each listed edge."""
        spans = [EdgeSpan([], [], []) for _ in example.graph.edges]
        for position, token in enumerate(self.tokens(example)):
            if token.edge is None:
                continue
            span = spans[token.edge]
            span.whole.append(position)
            if token.role.kind == "source":
                span.source.append(position)
            elif token.role.kind == "target":
                span.target.append(position)

        # A model may store an edge at the separator after it. The last edge has none, so it is given
        # the query's first keyword instead, unless that is where the answer is predicted.
        if spans and self.between and len(self.after[example.query.form]) > 1:
            last_edge = spans[-1].whole
            last_edge.append(last_edge[-1] + 1)
        return spans


def _make_vocab(
    settings: FormatSettings,
    templates: Templates,
    syntax: TaskSyntax,
    node_words: Sequence[tuple[str, ...]],
) -> Vocab:
    keywords = [*templates.keywords, *syntax.symbols]
    if settings.vocabulary is None:
        keywords = [*SPECIALS, *keywords]
    # The first words of all the names come first, and then the second words.
    labels = [word for words_of_part in zip(*node_words, strict=True) for word in words_of_part]
    return Vocab(keywords, labels, settings.vocabulary)


def _describe(slots: Sequence[Slot], nodes: Sequence[int], edge: int | None = None) -> list[Token]:
    """Returns a description of each token of a template whose slots are filled with these nodes."""
    return [
        Token(role, edge, nodes[node] if keyword is None else None)
        for role, keyword, node, _ in slots
    ]


def _safe_in_a_role(name: str) -> str:
    """Returns the name without `#`, `@` and `'`, which have a meaning in the text of a `Role`."""
    return re.sub(r"[#@']", " ", name).strip()
