"""Where each token of a prompt stands: the one place in which prompts are written and read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge
from graphmech.tasks.example import Query, Role, RoleKind
from graphmech.tasks.templates import Templates, Words
from graphmech.tasks.vocab import Tokens, Vocab


class Slot(NamedTuple):
    """The place of one token in a template."""

    kind: RoleKind
    keyword: int | None = None
    node: int = 0
    """Which of the query's, the edge's or the step's nodes it names, unless it is a keyword."""
    part: int = 0


class Layout:
    def __init__(
        self, templates: Templates, vocab: Vocab, names: Sequence[Tokens], lists_edges: bool
    ) -> None:
        self.vocab, self.names, self.lists_edges = vocab, names, lists_edges
        self.node_of: Mapping[Tokens, int] = {name: node for node, name in enumerate(names)}

        def slots(words: Words, keyword: RoleKind, *kinds: RoleKind) -> list[Slot]:
            return [
                Slot(keyword, vocab.keyword(word))
                if isinstance(word, str)
                else Slot(kinds[word % len(kinds)], None, word, part)
                for word in words
                for part in range(1 if isinstance(word, str) else len(names[0]))
            ]

        self.edge = slots(templates.edge, "keyword", "source", "target")
        self.between_edges = slots(templates.between_edges, "separator")
        self.step = slots(templates.step, "answer", "answer")
        self.between_steps = slots(templates.between_steps, "answer")
        self.end = self.write(slots(templates.end, "end"), ())
        self.before, self.after = (
            {
                form: slots(parts[side], "keyword", "query")
                for form, parts in templates.prompts.items()
            }
            for side in (0, 1)
        )
        for opening in self.before.values() if templates.has_start else ():
            opening[0] = opening[0]._replace(kind="start")
        first, *others = self.before.values()
        is_constant = all(one == first for one in others) and all(
            s.keyword is not None for s in first
        )
        self.shares_listing = is_constant
        """Whether all prompts about one graph start alike, up to the end of its edge list."""
        self._between = self.write(self.between_edges, ())
        self._written_edges: dict[Edge, Tokens] = {}

    def write(self, slots: Sequence[Slot], nodes: Sequence[int]) -> Tokens:
        return tuple(
            [
                self.names[nodes[node]][part] if word is None else word
                for _, word, node, part in slots
            ]
        )

    def write_edges(self, edges: Sequence[Edge]) -> Tokens:
        known = self._written_edges if len(self.names) <= 300 else {}
        for edge in edges:
            if edge not in known:
                known[edge] = self._between + self.write(self.edge, edge)
        return tuple([token for edge in edges for token in known[edge]][len(self._between) :])

    def slots(self, edges: int, form: str) -> list[tuple[Slot, int | None]]:
        """For each token of a prompt, with the place of the edge to which it belongs."""
        listed = [
            (slot, place) for place in range(edges) for slot in self.edge + self.between_edges
        ]
        del listed[len(listed) - len(self.between_edges) :]
        return [
            *((one, None) for one in self.before[form]),
            *listed,
            *((one, None) for one in self.after[form]),
        ]

    def roles(self, edges: Sequence[Edge], query: Query) -> list[Role]:
        return [
            Role(
                kind,
                place,
                None
                if word is not None
                else (query.nodes if place is None else edges[place])[node],
            )
            for (kind, word, node, _), place in self.slots(len(edges), query.form)
        ]

    def match(self, slots: Sequence[Slot], tokens: Tokens, at: int) -> dict[int, int] | None:
        """The nodes that fill the slots, by their numbers, if the tokens from `at` on fit them."""
        nodes, width = {}, len(self.names[0])
        for place, (_, word, node, part) in enumerate(slots, at):
            if word is None and not part:
                if (found := self.node_of.get(tokens[place : place + width])) is None:
                    return None
                nodes[node] = found
            elif word is not None and tokens[place : place + 1] != (word,):
                return None
        return nodes

    def read(self, tokens: Tokens) -> tuple[list[Edge], Query, Tokens]:
        """A prompt's edges and query, and what follows. Its first keywords and its last may be left out."""
        closers, rest = {after[0].keyword for after in self.after.values() if after}, tokens
        for form, before in self.before.items():
            while before and before[0].keyword is not None and tokens[:1] != (before[0].keyword,):
                before = before[1:]
            if (nodes := self.match(before, tokens, 0)) is None:
                continue
            edges, at = self._read_edges(tokens, len(before), closers)
            rest, after = tokens[at:], self.after[form]
            is_optional = after[-1].keyword is not None and bool(nodes or len(after) > 1)
            for ending in (after, after[:-1])[: 1 + is_optional]:
                if (more := self.match(ending, tokens, at)) is not None:
                    asked = tuple(node for _, node in sorted((nodes | more).items()))
                    return edges, Query(form, asked), rest[len(ending) :]
        forms = " or ".join(repr(self.sketch(form)) for form in self.before)
        problem = f"cannot read the query {self.vocab.decode(rest[:12])!r}" if rest else "no query"
        raise GraphmechError(f"{problem} in the prompt; write it as {forms}")

    def sketch(self, form: str) -> str:
        """Such as `<edges> S <node> E <node> PATH`."""
        parts = [
            [
                "<node>" if one.keyword is None else self.vocab.words[one.keyword]
                for one in slots
                if not one.part and one.kind != "start"
            ]
            for slots in (self.before[form], self.after[form])
        ]
        return " ".join([*parts[0], *["<edges>"] * self.lists_edges, *parts[1]])

    def _read_edges(
        self, tokens: Tokens, at: int, closers: set[int | None]
    ) -> tuple[list[Edge], int]:
        edges, between, size = [], self._between, len(self.edge)

        def is_boundary(at: int) -> bool:
            return (
                at >= len(tokens)
                or tokens[at] in closers
                or tokens[at : at + len(between)] == between
            )

        while self.lists_edges and at < len(tokens) and tokens[at] not in closers:
            nodes = self.match(self.edge, tokens, at)
            if nodes is not None and is_boundary(at + size):
                edges.append((nodes[0], nodes[1]))
                at += size
            elif between and is_boundary(at):
                at += len(between)
            else:
                end = next(n for n in range(at + 1, len(tokens) + 1) if is_boundary(n))
                sample, decode = self.write(self.edge, (0, 1)), self.vocab.decode
                raise GraphmechError(
                    f"{decode(tokens[at : end if between else at + size])!r} is not an edge; write "
                    f"two nodes, such as {decode(sample)!r}"
                    + f", and put {decode(between)} between edges"
                    * bool(between)
                )
        return edges, at
