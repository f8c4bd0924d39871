"""Where each token of an example stands, and what it is. Nothing else writes or counts tokens."""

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
from graphmech.tasks.templates import Terms, Words, names_in_query, read_templates
from graphmech.tasks.vocab import SPECIALS, Tokens, Vocab

_MAX_ANSWER_NODES = 24
_LAST_PLACE = 6
"""Where answers are no paths, each place since the last keyword has a role. Later ones share this one's."""


class Slot(NamedTuple):
    """The place of one token in a template."""

    role: Role
    keyword: int | None = None
    node: int = 0
    """Which of the query's, the edge's or the step's nodes it names, unless it is a keyword."""
    part: int = 0


def _without_marks(name: str) -> str:
    return re.sub(r"[#@']", " ", name).strip()


class Layout:
    most_tokens = MAX_PROMPT_TOKENS

    def __init__(
        self, settings: FormatSettings, terms: Terms, nodes: Sequence[tuple[str, ...]]
    ) -> None:
        """`nodes` holds the words of each node's name, such as `[("1", "A"), ("1", "B")]`."""
        templates, self.lists_edges = read_templates(settings, terms), settings.lists_edges
        self.starts_at_root = templates.starts_at_root
        keywords = [*SPECIALS * (settings.vocabulary is None), *templates.keywords, *terms.symbols]
        labels = [word for column in zip(*nodes, strict=True) for word in column]
        self.vocab, self._words = Vocab(keywords, labels, settings.vocabulary), nodes
        self.names = [tuple(map(self.vocab.label, words)) for words in nodes]
        self.node_of = {name: node for node, name in enumerate(self.names)}
        for node in (n for n, name in enumerate(self.names) if self.node_of[name] != n):
            raise GraphmechError(
                f"several nodes are named {' '.join(nodes[node])!r}; "
                "set graph.label to an attribute that tells them apart"
            )
        parts = terms.part_names or [f"part {n + 1}" for n in range(len(nodes[0]))]
        self.parts = list(map(_without_marks, parts)) if len(parts) > 1 else [""]
        """What the tokens of a node's name are called."""
        self.edge = self._slots(templates.edge, "list", LISTED, " in an edge")
        separator = Role("list", "separator", "separator")
        marks = (self.vocab.keyword(str(word)) for word in templates.between_edges)
        self.between_edges = [Slot(separator, mark) for mark in marks]
        self.before, self.after = dict[str, list[Slot]](), dict[str, list[Slot]]()
        for form, sides in templates.prompts.items():
            names = names_in_query(form, terms, "query node ")
            self.before[form], self.after[form] = (self._slots(s, "query", names) for s in sides)
        for opening in self.before.values() if templates.has_start else ():
            opening[0] = opening[0]._replace(role=Role("list", "opening", opening[0].role.name))
        self.step, self.between_steps, end = (
            self._slots(words, "answer", ["answer"] * 2)
            for words in (templates.step, templates.between_steps, templates.end)
        )
        self.end, self.between = self.write(end, ()), self.write(self.between_edges, ())
        self.steps_are_edges = any(slot.node for slot in self.step)
        places = [1, 2] if self.steps_are_edges else [0]
        places = places if terms.answers_are_paths else [*range(1, _LAST_PLACE + 1)]
        self.answer_roles = [
            Role("answer", "node", "answer", part, n) for n in places for part in self.parts
        ]
        self.repeating_roles = len(self.answer_roles if terms.answers_are_paths else self.parts)
        """So many of the last come round again. Unless that is all, a keyword starts them anew."""
        self.scratchpad_end = (
            self.vocab.keyword(terms.scratchpad_end) if terms.scratchpad_end else None
        )
        self.answer_keywords = {slot.keyword for slot in self.step + self.between_steps}
        self.answer_keywords |= set(map(self.vocab.keyword, terms.symbols))
        self._opening, *others = self.before.values()
        is_fixed = all(slot.keyword is not None for slot in self._opening)
        self.shares_listing = is_fixed and all(other == self._opening for other in others)
        """Whether all prompts about one graph start alike, up to the end of its edge list."""
        self._written_edges: dict[Edge, Tokens] = {}
        self.thoughts = 0
        """How many thoughts end each prompt."""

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
        query = example.question[: len(example.question) - self.thoughts_in(example)]
        return replace(example, question=query + (thought,) * count)

    def _slots(
        self, words: Words, segment: Segment, names: Sequence[str], where: str = ""
    ) -> list[Slot]:
        slots = []
        for word in words:
            if isinstance(word, str):
                token = self.vocab.keyword(word)
                slots.append(Slot(Role(segment, "keyword", self.vocab.words[token] + where), token))
                continue
            name = _without_marks(names[word])
            if segment == "query" and name in (*LISTED, "scratchpad", "answer"):
                name = f"query {name}"
            kind = LISTED[word] if segment == "list" else "node"
            roles = (Role(segment, kind, name, part) for part in self.parts)
            slots += [Slot(role, None, word, part) for part, role in enumerate(roles)]
        return slots

    @cached_property
    def joined_names(self) -> dict[str, Tokens]:
        """Nodes' names as one word, such as `1B`."""
        return dict(zip(map("".join, self._words), self.names, strict=True))

    @cached_property
    def keyword_roles(self) -> dict[int, Role]:
        """Of each keyword in an answer. One that the query has too is told apart from that."""
        in_queries = {slot.keyword for slots in self.after.values() for slot in slots}
        shared = in_queries & self.answer_keywords
        return {
            token: Role("answer", "keyword", word + " in the answer" * (token in shared))
            for token, word in enumerate(self.vocab.words)
            if self.vocab.is_keyword(token)
        }

    @cached_property
    def all_roles(self) -> set[Role]:
        templates = (self.edge, self.between_edges, *self.before.values(), *self.after.values())
        in_prompts = {slot.role for slots in templates for slot in slots}
        written = [SCRATCHPAD] * (self.scratchpad_end is not None)
        thoughts = map(thought_role, range(1, self.thoughts + 1))
        return in_prompts.union(thoughts, self.keyword_roles.values(), self.answer_roles, written)

    def write_nodes(self, nodes: Iterable[int]) -> Tokens:
        return tuple([token for node in nodes for token in self.names[node]])

    def read_nodes(self, tokens: Tokens) -> list[int] | None:
        """The nodes that `tokens` name, or None if they are anything else."""
        names = self.split(tokens)
        return [self.node_of[name] for name in names] if self.node_of.keys() >= {*names} else None

    def split(self, tokens: Tokens) -> list[Tokens]:
        """Into pieces as long as a node's name."""
        return [tokens[at : at + len(self.parts)] for at in range(0, len(tokens), len(self.parts))]

    def write(self, slots: Sequence[Slot], nodes: Sequence[int]) -> Tokens:
        names = self.names
        written = [names[nodes[n]][part] if word is None else word for _, word, n, part in slots]
        return tuple(written)

    def _write_edges(self, edges: Sequence[Edge]) -> Tokens:
        known = self._written_edges if len(self.names) <= 300 else {}
        for edge in edges:
            if edge not in known:
                known[edge] = self.between + self.write(self.edge, edge)
        return tuple([token for edge in edges for token in known[edge]][len(self.between) :])

    def listing(self, graph: Graph) -> Tokens:
        """Empty where the query comes first, so that prompts about one graph have no common start."""
        if not self.shares_listing:
            return ()
        return self.write(self._opening, ()) + self._write_edges(graph.edges)

    def example(
        self, graph: Graph, query: Query, answer: Tokens = (), listing: Tokens = ()
    ) -> Example:
        """The edge (1, 2) with `Query("S {} E {} PATH", (1, 2))` is `<START> 1 2 S 1 E 2 PATH`."""
        listing = listing or self.listing(graph)
        question = self.write(self.after[query.form], query.nodes)
        if not self.shares_listing:
            opening = self.write(self.before[query.form], query.nodes)
            question = opening + self._write_edges(graph.edges) + question
        example = self.with_thoughts(
            Example(graph, query, listing, question, answer), self.thoughts
        )
        self.check_fits(example.prompt)
        return example

    def truncated(self, listing: Tokens, rng: random.Random) -> Tokens:
        """The edge list without a random number of its first tokens."""
        kept = len(self._opening)
        return listing[:kept] + listing[kept + rng.randrange(len(listing) - kept + 1) :]

    def edge_opening(self, source: int) -> Tokens | None:
        """A prompt up to where the target of its first edge would stand, if prompts open like that."""
        kinds = [slot.role.kind for slot in self.edge]
        if self.shares_listing and self.lists_edges and "source" in kinds[: kinds.index("target")]:
            return self.write(self._opening + self.edge[: kinds.index("target")], [source])
        return None

    def check_fits(self, tokens: Tokens) -> None:
        if len(tokens) > self.most_tokens:
            raise GraphmechError(
                f"the prompt has {len(tokens):,} tokens and the limit is {self.most_tokens:,}, which is "
                "the model's positions; list fewer edges (data.max_nodes, data.edge_drop)"
            )

    def answer_limit(self, reference: Example) -> int:
        """The most tokens that the model may write before it is cut off.

        A model with no end token cannot stop, so it writes as many as the reference answer has.
        """
        if not self.end:
            return max(1, len(reference.answer))
        usual = _MAX_ANSWER_NODES * len(self.step + self.between_steps) + len(self.end)
        room = self.most_tokens + 1 - len(reference.prompt)
        return min(max(usual, 2 * len(reference.answer)), room)

    def tokens(self, example: Example) -> list[Token]:
        """What each is. In `<START> 1 2 | ...`, the 2 is `Token(target, edge=0, node=2)`."""

        def filled(
            slots: Sequence[Slot], nodes: Sequence[int], edge: int | None = None
        ) -> list[Token]:
            return [
                Token(role, edge, nodes[n] if word is None else None) for role, word, n, _ in slots
            ]

        (form, asked), slots = example.query, self.edge + self.between_edges
        edges = enumerate(example.graph.edges)
        listed = [token for n, edge in edges for token in filled(slots, edge, n)]
        del listed[len(listed) - len(self.between_edges) :]
        prompt = [*filled(self.before[form], asked), *listed, *filled(self.after[form], asked)]
        thoughts = [Token(thought_role(n + 1)) for n in range(self.thoughts_in(example))]
        return prompt + thoughts + self.answer_tokens(example.answer)

    def answer_tokens(self, answer: Tokens) -> list[Token]:
        found, count, roles = [], 0, self.answer_roles
        in_scratchpad = self.scratchpad_end is not None
        for at, token in enumerate(answer):
            in_scratchpad &= token != self.scratchpad_end
            if in_scratchpad and token not in self.keyword_roles:
                found.append(Token(SCRATCHPAD, None, self.node_of.get((token,))))
            elif token in self.keyword_roles:
                found.append(Token(self.keyword_roles[token]))
                count = 0 if self.repeating_roles < len(roles) else count
            else:
                name = answer[at - count % len(self.parts) :][: len(self.parts)]
                found.append(Token(roles[count], None, self.node_of.get(name)))
                count += 1 - self.repeating_roles * (count + 1 == len(roles))
        return found

    def roles(self, example: Example) -> list[Role]:
        return [token.role for token in self.tokens(example)]

    def written_nodes(self, answer: Tokens) -> list[int]:
        """Every whole node of an answer so far, less its scratchpad."""
        tokens = (token for token in self.answer_tokens(answer) if token.role != SCRATCHPAD)
        return [node for role, _, node in tokens if node is not None and role.part == self.parts[0]]

    def current_node(self, answer: Tokens) -> int | None:
        return next(reversed(self.written_nodes(answer)), None)

    def question_text(self, example: Example) -> str:
        """The query and the answer so far, without the edge list."""
        roles = zip(example.tokens, self.roles(example), strict=True)
        return self.vocab.decode(token for token, role in roles if role.segment != "list")

    def spans(self, example: Example) -> list[EdgeSpan]:
        """One for each listed edge."""
        spans = [EdgeSpan([], [], []) for _ in example.graph.edges]
        for position, (role, edge, _) in enumerate(self.tokens(example)):
            if edge is not None:
                spans[edge].whole.append(position)
                if role.holds_nodes:
                    getattr(spans[edge], role.kind).append(position)
        if spans and self.between and len(self.after[example.query.form]) > 1:
            spans[-1].whole.append(spans[-1].whole[-1] + 1)
        return spans
