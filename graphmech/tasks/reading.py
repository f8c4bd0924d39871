"""The layout's inverse: from tokens back to the edges and the query that they were written from."""

from collections.abc import Sequence

from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Edge, Graph
from graphmech.tasks.example import Query
from graphmech.tasks.layout import Layout, Slot
from graphmech.tasks.roots import roots_above
from graphmech.tasks.vocab import Tokens


def _match(layout: Layout, slots: Sequence[Slot], tokens: Tokens, at: int) -> dict[int, int] | None:
    """The nodes that fill the slots, by their numbers, if the tokens from `at` on fit them."""
    nodes = {}
    for place, (_, word, node, part) in enumerate(slots, at):
        if word is None and not part:
            if (found := layout.node_of.get(tokens[place : place + len(layout.parts)])) is None:
                return None
            nodes[node] = found
        elif word is not None and tokens[place : place + 1] != (word,):
            return None
    return nodes


def read_prompt(layout: Layout, tokens: Tokens) -> tuple[list[Edge], Query, Tokens]:
    """A prompt's edges and query, and what follows. Its first keywords and its last may be left out."""
    closers, rest = {after[0].keyword for after in layout.after.values() if after}, tokens
    for form, before in layout.before.items():
        while before and before[0].keyword is not None and tokens[:1] != (before[0].keyword,):
            before = before[1:]
        if (nodes := _match(layout, before, tokens, 0)) is None:
            continue
        edges, at = _read_edges(layout, tokens, len(before), closers)
        rest, after = tokens[at:], layout.after[form]
        is_optional = after[-1].keyword is not None and bool(nodes or len(after) > 1)
        for ending in (after, after[:-1])[: 1 + is_optional]:
            if (more := _match(layout, ending, tokens, at)) is not None:
                asked = tuple(node for _, node in sorted((nodes | more).items()))
                if layout.starts_at_root:
                    asked = (root_above(layout, edges, asked[0]), *asked)
                return edges, Query(form, asked), rest[len(ending) :]
    forms = " or ".join(repr(_sketch(layout, form)) for form in layout.before)
    problem = f"cannot read the query {layout.vocab.decode(rest[:12])!r}" if rest else "no query"
    raise GraphmechError(f"{problem} in the prompt; write it as {forms}")


def root_above(layout: Layout, edges: Sequence[Edge], goal: int) -> int:
    """Return the start of a prompt that names only its goal."""
    roots = roots_above(Graph(tuple(edges)), goal)
    if len(roots) != 1:
        raise GraphmechError(
            f"the format names no start, so one root must lead to the goal, and {len(roots)} lead to "
            f"{layout.vocab.decode(layout.names[goal])}; mend the edges, or put {{start}} in format.prompt"
        )
    return roots[0]


def _sketch(layout: Layout, form: str) -> str:
    """Such as `<edges> S <node> E <node> PATH`."""

    def spelled(slots: Sequence[Slot]) -> list[str]:
        shown = (slot.keyword for slot in slots if not slot.part and slot.role.kind != "opening")
        return ["<node>" if keyword is None else layout.vocab.words[keyword] for keyword in shown]

    edges = ["<edges>"] * layout.lists_edges
    return " ".join(spelled(layout.before[form]) + edges + spelled(layout.after[form]))


def _read_edges(
    layout: Layout, tokens: Tokens, at: int, closers: set[int | None]
) -> tuple[list[Edge], int]:
    edges, between, size = [], layout.between, len(layout.edge)

    def is_boundary(at: int) -> bool:
        ends_the_list = at >= len(tokens) or tokens[at] in closers
        return ends_the_list or tokens[at : at + len(between)] == between

    while layout.lists_edges and at < len(tokens) and tokens[at] not in closers:
        nodes = _match(layout, layout.edge, tokens, at)
        if nodes is not None and is_boundary(at + size):
            edges.append((nodes[0], nodes[1]))
            at += size
        elif between and is_boundary(at):
            at += len(between)
        else:
            end = next(n for n in range(at + 1, len(tokens) + 1) if is_boundary(n))
            sample, decode = layout.write(layout.edge, (0, 1)), layout.vocab.decode
            found = decode(tokens[at : end if between else at + size])
            advice = f"write two nodes, such as {decode(sample)!r}"
            advice += f", and put {decode(between)} between edges" if between else ""
            raise GraphmechError(f"{found!r} is not an edge; {advice}")
    return edges, at
