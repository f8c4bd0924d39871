"""The inverse of `layout.py`: reads a prompt's tokens back into the edges and the query behind them."""

from collections.abc import Sequence, Sized
from typing import NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.tasks.example import Query
from graphmech.tasks.layout import Layout, Slot
from graphmech.tasks.roots import roots_above
from graphmech.tasks.vocab import Tokens

_MAX_SHOWN_TOKENS = 12


class ParsedPrompt(NamedTuple):
    edges: Sequence[Edge]
    query: Query
    answer: Tokens
    """Whatever follows the query, which may be nothing or only the start of an answer."""


def read_prompt(layout: Layout, tokens: Tokens) -> ParsedPrompt:
    """Returns a prompt's edges, its query and what follows. Raises if it fits no query form.

    A user may leave out the keywords that open the prompt, such as `<START>`, and the one that closes
    it, such as `PATH`.
    """
    unread = tokens
    for form in layout.before:
        before = _without_omitted_opening(layout.before[form], tokens)
        nodes_before = _match(layout, before, tokens, 0)
        if nodes_before is None:
            continue

        edges, position = _EdgeListReader(layout, tokens).read(start=len(before))
        unread = tokens[position:]

        for after in _with_and_without_last_keyword(layout.after[form], nodes_before):
            nodes_after = _match(layout, after, tokens, position)
            if nodes_after is not None:
                query = _make_query(layout, form, nodes_before | nodes_after, edges)
                return ParsedPrompt(edges, query, answer=unread[len(after) :])

    forms = " or ".join(repr(_outline(layout, form)) for form in layout.before)
    excerpt = layout.vocab.decode(unread[:_MAX_SHOWN_TOKENS])
    problem = f"cannot read the query {excerpt!r}" if unread else "no query"
    raise GraphmechError(f"{problem} in the prompt; write it as {forms}")


def implied_start(layout: Layout, edges: Sequence[Edge], goal: int) -> int:
    """Returns the start of a prompt that names only its goal, which is the one root above that goal."""
    roots = roots_above(Graph(tuple(edges)), goal)
    if len(roots) != 1:
        raise GraphmechError(
            f"the format names no start, so one root must lead to the goal, and {len(roots)} lead to "
            f"{layout.vocab.decode(layout.names[goal])}; mend the edges, or put {{start}} in format.prompt"
        )
    return roots[0]


def _match(
    layout: Layout, slots: Sequence[Slot], tokens: Tokens, start: int
) -> dict[int, int] | None:
    """Returns the nodes with which the tokens from `start` on fill a template, or None if they do not.

    The slots of `S {} E {}` and the tokens `S 4 E 7` give `{0: 4, 1: 7}`.
    """
    nodes = {}
    for position, slot in enumerate(slots, start):
        if slot.keyword is not None:
            if tokens[position : position + 1] != (slot.keyword,):
                return None
        elif slot.part == 0:  # a whole name is read at its first slot
            name = tokens[position : position + len(layout.parts)]
            if name not in layout.node_of:
                return None
            nodes[slot.node] = layout.node_of[name]
    return nodes


def _without_omitted_opening(slots: list[Slot], tokens: Tokens) -> list[Slot]:
    """Returns the slots before the edge list, less the leading keywords that the prompt leaves out."""
    while slots and slots[0].keyword is not None and tokens[:1] != (slots[0].keyword,):
        slots = slots[1:]
    return slots


def _with_and_without_last_keyword(slots: list[Slot], nodes_before_list: Sized) -> list[list[Slot]]:
    """Returns the ways to write what follows the edge list: `S 1 E 4 PATH`, and then `S 1 E 4`.

    A last keyword is optional unless it is the whole query, as the `T` of the substructure task is.
    It is not the whole query if the prompt has already named some nodes before its edge list.
    """
    is_whole_query = len(slots) == 1 and not nodes_before_list
    if slots[-1].keyword is None or is_whole_query:
        return [slots]
    return [slots, slots[:-1]]


def _make_query(layout: Layout, form: str, nodes: dict[int, int], edges: Sequence[Edge]) -> Query:
    query_nodes = tuple(nodes[number] for number in sorted(nodes))
    if layout.starts_at_root:
        [goal] = query_nodes
        return Query(form, (implied_start(layout, edges, goal), goal))
    return Query(form, query_nodes)


def _outline(layout: Layout, form: str) -> str:
    """Returns how a prompt is written, for error messages: `<edges> S <node> E <node> PATH`."""

    def words_of(slots: Sequence[Slot]) -> list[str]:
        shown = [slot for slot in slots if slot.part == 0 and slot.role.kind != "opening"]
        words = layout.vocab.words
        return ["<node>" if slot.keyword is None else words[slot.keyword] for slot in shown]

    edges = ["<edges>"] if layout.lists_edges else []
    return " ".join(words_of(layout.before[form]) + edges + words_of(layout.after[form]))


class _EdgeListReader:
    """Reads the edge list in a prompt's tokens. Spare separators between the edges are skipped."""

    def __init__(self, layout: Layout, tokens: Tokens) -> None:
        self.layout = layout
        self.tokens = tokens
        self.closing_keywords = {after[0].keyword for after in layout.after.values() if after}
        """The keywords that can follow the list, such as the `S` that opens a query."""

    def read(self, start: int) -> tuple[list[Edge], int]:
        """Returns the edges from `start` on, and the position of the first token after them."""
        layout = self.layout
        if not layout.lists_edges:
            return [], start
        edges = []
        position = start
        while not self._list_ends_at(position):
            nodes = _match(layout, layout.edge, self.tokens, position)
            if nodes is not None and self._edge_may_end_at(position + len(layout.edge)):
                edges.append((nodes[0], nodes[1]))
                position += len(layout.edge)
            elif layout.between and self._separator_is_at(position):
                position += len(layout.between)
            else:
                raise self._bad_edge_error(position)
        return edges, position

    def _list_ends_at(self, position: int) -> bool:
        return position >= len(self.tokens) or self.tokens[position] in self.closing_keywords

    def _separator_is_at(self, position: int) -> bool:
        """Returns whether the separator stands here, which an empty one does everywhere."""
        separator = self.layout.between
        return self.tokens[position : position + len(separator)] == separator

    def _edge_may_end_at(self, position: int) -> bool:
        return self._list_ends_at(position) or self._separator_is_at(position)

    def _bad_edge_error(self, start: int) -> GraphmechError:
        layout = self.layout
        decode = layout.vocab.decode
        advice = f"write two nodes, such as {decode(layout.write(layout.edge, (0, 1)))!r}"
        if layout.between:
            advice += f", and put {decode(layout.between)} between edges"
            end = start + 1
            while not self._edge_may_end_at(end):
                end += 1
        else:
            end = start + len(layout.edge)
        return GraphmechError(f"{decode(self.tokens[start:end])!r} is not an edge; {advice}")
