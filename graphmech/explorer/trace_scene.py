"""The picture of an attribution graph, with token positions across and layers up.

Row 0 holds the embeddings, and the top row the logits. A cell is one position of one row. The page draws
each node by itself, with `trace_scene`. Image files have one dot for each cell, with `pruned_scene`.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphmech.api.trace import Trace
from graphmech.config.settings import ModelSettings
from graphmech.explorer.columns import LEFT_MARGIN, PAGE_WIDTH, TokenAxis
from graphmech.explorer.highlights import evidence_indices, wrong_edge_of_answer
from graphmech.explorer.labels import loop_label, shorten
from graphmech.explorer.scene import WHITE, Label, Point, Scene, Shape
from graphmech.explorer.shapes import LineStyle, box, circle, diamond, polyline, stroked
from graphmech.measurements.blocks import layer_names
from graphmech.report.style import BLUE, GREY, INK, RED
from graphmech.tracing import Kind
from graphmech.tracing.pruning import WeightedLink

# Sizes in pixels.
_ROW_HEIGHT = 62
_NODE_SPACING = 8
_LOGIT_SPACING = 76
_COLUMN_WIDTH = 20
_NARROW_NODE_WIDTH = 7
_NARROW_SEPARATOR_WIDTH = 3

_MAX_NODES_PER_STACK = 7
"""A cell's nodes stand above one another in a stack. If there are more, stacks stand side by side."""
_PALE_GREY = "#eceef1"


class _Cell(NamedTuple):
    position: int
    row: int


class _Layout(NamedTuple):
    axis: TokenAxis
    logit_row: int

    def y(self, row: int) -> float:
        return (self.logit_row - row + 0.5) * _ROW_HEIGHT


def trace_scene(
    trace: Trace, influence: Mapping[int, float], links: Sequence[WeightedLink]
) -> Scene:
    """Returns a picture of the nodes in `influence`, and of the links, which come strongest first."""
    cells = defaultdict(list)
    for node in sorted(influence, key=lambda node: -influence[node]):
        record = trace.graph.nodes[node]
        cells[_Cell(record.position, row=record.layer + 1)].append(node)

    logit_row = trace.attribution.frozen.layers + 1
    axis = _token_axis(trace, cells, logit_row)
    layout = _Layout(axis, logit_row)
    centres = _node_centres(layout, cells)

    rightmost = max([axis.right, *(x for x, _ in centres.values())])
    height = layout.y(0) + 20 + axis.label_height
    if axis.wrong_step_note:
        height += 16
    scene = Scene(rightmost + _LOGIT_SPACING / 2, height)
    axis.draw(scene, labels_top=layout.y(0) + 14)
    _draw_rows(scene, layout, trace.reasoner.model.settings)
    _draw_links(scene, trace, axis, links, centres)
    _draw_nodes(scene, trace, axis, influence, centres)
    return scene


def pruned_scene(trace: Trace) -> Scene:
    """Returns a picture of the pruned graph, with one dot for each cell: it may have thousands of nodes.

    A cell's dot is drawn as its first node. A link shows the influence that flows between two cells.
    That has no sign, so every link gets the colour of a positive weight.
    """
    nodes = trace.graph.nodes
    cell_of = list(zip(nodes.position.tolist(), nodes.layer.tolist(), strict=True))
    first_node_in: dict[tuple[int, int], int] = {}
    for node in trace.pruned.node_mask.nonzero()[:, 0].tolist():
        first_node_in.setdefault(cell_of[node], node)

    flows: dict[tuple[int, int], float] = defaultdict(float)
    for link in trace.pruned.wires:
        source = first_node_in[cell_of[link.source]]
        target = first_node_in[cell_of[link.target]]
        flows[source, target] += link.score

    min_flow = trace.settings.draw_cutoff * max(flows.values(), default=0)
    links = []
    influence: dict[int, float] = defaultdict(float)
    for (source, target), flow in flows.items():
        if flow > 0 and flow >= min_flow:
            links.append(WeightedLink(source, target, weight=1, score=flow))
            influence[source] += flow
            influence[target] += flow
    links.sort(key=lambda link: -link.score)
    return trace_scene(trace, influence, links)


def _stack_count(nodes: Sequence[int]) -> int:
    return math.ceil(len(nodes) / _MAX_NODES_PER_STACK)


def _token_axis(trace: Trace, cells: Mapping[_Cell, Sequence[int]], logit_row: int) -> TokenAxis:
    """Returns a column for every token, wide enough for the stacks of its fullest cell.

    If the page has no room for that, the list of edges gets narrow columns and one label for each edge.
    """
    stacks = dict.fromkeys(range(len(trace.layout)), 0)
    for (position, row), nodes in cells.items():
        if row != logit_row:
            stacks[position] = max(stacks[position], _stack_count(nodes))
    widths = {
        position: max(_COLUMN_WIDTH, _NODE_SPACING * count + 2)
        for position, count in stacks.items()
    }
    is_too_wide = LEFT_MARGIN + sum(widths.values()) + _LOGIT_SPACING / 2 > PAGE_WIDTH
    if is_too_wide:
        for position, token in enumerate(trace.layout):
            if token.edge is not None:
                is_separator = token.role.kind == "separator"
                width = _NARROW_SEPARATOR_WIDTH if is_separator else _NARROW_NODE_WIDTH
                widths[position] = width + _NODE_SPACING * max(0, stacks[position] - 1)

    evidence = evidence_indices(trace.evidence)
    wrong_edge = wrong_edge_of_answer(trace.task, trace.completed)
    return TokenAxis(
        trace.task, trace.example, widths, evidence, wrong_edge, names_whole_edges=is_too_wide
    )


def _node_centres(layout: _Layout, cells: Mapping[_Cell, Sequence[int]]) -> dict[int, Point]:
    centres = {}
    for (position, row), nodes in cells.items():
        cell_centre = (layout.axis.x(position), layout.y(row))
        if row == layout.logit_row:
            centres.update(_place_logits(nodes, cell_centre))
        else:
            centres.update(_place_in_stacks(nodes, cell_centre))
    return centres


def _place_logits(nodes: Sequence[int], cell_centre: Point) -> dict[int, Point]:
    """Returns the logits' centres. They run leftwards from their cell, with room for their labels."""
    x, y = cell_centre
    # On a short prompt they start further right, so that the last stays out of the margin.
    first_x = max(x, LEFT_MARGIN + (len(nodes) - 0.5) * _LOGIT_SPACING)
    return {node: (first_x - rank * _LOGIT_SPACING, y) for rank, node in enumerate(nodes)}


def _place_in_stacks(nodes: Sequence[int], cell_centre: Point) -> dict[int, Point]:
    """Returns the centres of one cell's nodes, which come strongest first.

    The strongest sit on the row's line. Weaker ones go above and below it in turn, ever further out.
    """
    x, y = cell_centre
    stacks = _stack_count(nodes)
    middle_stack = (stacks - 1) / 2
    centres = {}
    for rank, node in enumerate(nodes):
        level, stack = divmod(rank, stacks)
        distance = math.ceil(level / 2) * _NODE_SPACING
        is_above = level % 2 == 1
        node_x = x + (stack - middle_stack) * _NODE_SPACING
        node_y = y - distance if is_above else y + distance
        centres[node] = (node_x, node_y)
    return centres


def _draw_rows(scene: Scene, layout: _Layout, model: ModelSettings) -> None:
    names = [*layer_names(layout.logit_row - 1), "Output"]
    for row, name in enumerate(names):
        y = layout.y(row)
        line = Shape(polyline((LEFT_MARGIN, y), (scene.width, y)), stroke=_PALE_GREY)
        scene.add("row", line, Label((LEFT_MARGIN - 6, y), name, anchor="end"))
        is_a_layer = 0 < row < layout.logit_row
        if is_a_layer and (loop := loop_label(model, row - 1)):
            below = (LEFT_MARGIN - 6, y + 13)
            scene.add("row loop", Label(below, loop, size=10, colour=GREY, anchor="end"))


def _draw_links(
    scene: Scene,
    trace: Trace,
    axis: TokenAxis,
    links: Sequence[WeightedLink],
    centres: Mapping[int, Point],
) -> None:
    max_score = max((link.score for link in links), default=1)
    # The strongest link comes last, so that it lies on top.
    for index, link in reversed(list(enumerate(links))):
        strength = math.sqrt(link.score / max_score)
        colour = BLUE if link.weight > 0 else RED
        line = LineStyle(colour, width=0.4 + 2.6 * strength, opacity=0.08 + 0.75 * strength)
        outline = polyline(centres[link.source], centres[link.target])
        edge = axis.edge_at[trace.graph.nodes[link.source].position]
        scene.add("link", stroked(outline, line), link=index, edge=edge)


def _draw_nodes(
    scene: Scene,
    trace: Trace,
    axis: TokenAxis,
    influence: Mapping[int, float],
    centres: Mapping[int, Point],
) -> None:
    max_influence = max([1e-12, *influence.values()])
    for node in influence:
        record = trace.graph.nodes[node]
        is_logit = record.kind == Kind.LOGIT
        # A logit's activation is its probability.
        size = record.activation if is_logit else influence[node] / max_influence
        shape = _node_shape(record.kind, centres[node], radius=2.2 + 3 * math.sqrt(size))
        edge = axis.edge_at[record.position]
        scene.add(f"node {record.kind.name.lower()}", shape, node=node, edge=edge)
        if is_logit:
            x, y = centres[node]
            text = f"{shorten(trace.task.vocab.words[record.feature])} ({record.activation:.2f})"
            scene.add("logit-label", Label((x, y - 14), text, size=11, bold=True))


def _node_shape(kind: Kind, centre: Point, radius: float) -> Shape:
    """Returns a disc for a feature, a diamond for an error, and a square for an embedding or a logit."""
    if kind == Kind.FEATURE:
        outline = circle(centre, radius)
        fill = BLUE
    elif kind == Kind.ERROR:
        outline = diamond(centre, radius)
        fill = GREY
    else:
        outline = box(centre, 2 * radius, 2 * radius)
        fill = INK
    return Shape(outline, fill=fill, stroke=WHITE, stroke_width=0.6)
