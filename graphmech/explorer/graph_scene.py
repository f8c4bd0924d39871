"""The picture of the graph that a prompt lists, with its nodes on a circle.

Listed edges are solid, and those of the evidence, which a right answer rests on, are orange. Dashed
edges are laid over them: the path that the model answers, or what an edit of the prompt adds.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import networkx as nx

from graphmech.api.explanation import Explanation
from graphmech.explorer.highlights import (
    evidence_indices,
    wrong_edge_of_answer,
    wrong_edge_of_prediction,
)
from graphmech.explorer.labels import shorten
from graphmech.explorer.scene import WHITE, Label, LegendEntry, Point, Scene, Shape
from graphmech.explorer.shapes import LineStyle, arrow, circle
from graphmech.graphs.graph import Edge, Graph
from graphmech.report.style import BLUE, GREY, INK, ORANGE, RED
from graphmech.tasks import Evidence, Example, Task

_SIZE = 300
"""The side of the square that holds the graph. The legend lies below it."""
_LEGEND_HEIGHT = 40
_MAX_LABEL_INSIDE_NODE = 4
_MAX_LARGE_NODES = 16
_PALE_BLUE = "#d5e5f6"

_LISTED_LINE = LineStyle("#b9c0c8", width=1)
_EVIDENCE_LINE = LineStyle(ORANGE, width=2.4)
_OVERLAY_LINE = LineStyle(INK, width=1.4, dashed=True)
_WRONG_LINE = LineStyle(RED, width=2.4, dashed=True)
# Every edge bends a little, so that u→v and v→u stay apart, and no two edges cross at a midpoint.
_LISTED_BEND = 0.07
_OVERLAY_BEND = 0.28


class _Overlay(NamedTuple):
    """The dashed edges."""

    edges: Sequence[Edge]
    legend_text: str
    wrong_edge: Edge | None
    """The edge of the answer's first wrong step, which is drawn in red."""


class _Layout(NamedTuple):
    centres: Mapping[int, Point]
    labels: Mapping[int, str]
    labels_fit_inside: bool
    node_radius: float
    arrowhead_length: float

    def arrow(self, edge: Edge, line: LineStyle, bend: float) -> list[Shape]:
        source, target = edge
        return arrow(
            self.centres[source],
            self.centres[target],
            line,
            bend=bend,
            start_margin=self.node_radius,
            end_margin=self.node_radius + 1,
            head_length=self.arrowhead_length,
        )


def graph_with_answer(task: Task, answered: Example, evidence: Evidence | None) -> Scene:
    """Returns the prompt's graph, with the edges that the answer walks laid over it."""
    wrong_edge = wrong_edge_of_answer(task, answered)
    overlay = _Overlay(task.walked(answered), "The model's answer", wrong_edge)
    return _graph_scene(task, answered, evidence_indices(evidence), overlay)


def graph_with_edit(explanation: Explanation) -> Scene:
    """Returns the clean prompt's graph, with the edges that only the corrupted one has laid over it."""
    clean = explanation.first.example
    corrupted = explanation.second.example
    added = [edge for edge in corrupted.graph.edges if edge not in clean.graph.index]
    overlay = _Overlay(added, "After the edit", wrong_edge_of_prediction(explanation))
    return _graph_scene(explanation.task, clean, evidence_indices(explanation.evidence), overlay)


def _graph_scene(task: Task, example: Example, evidence: Sequence[int], overlay: _Overlay) -> Scene:
    dashed_edges = _dashed_edges(overlay)
    layout = _lay_out(task, example, dashed_edges)
    scene = Scene(_SIZE, _SIZE + _LEGEND_HEIGHT)
    _draw_listed_edges(scene, layout, example.graph, evidence)
    _draw_dashed_edges(scene, layout, example.graph, dashed_edges, overlay.wrong_edge)
    _draw_nodes(scene, layout, example.query.nodes)

    first_row = []
    if evidence:
        first_row.append(LegendEntry("Ground truth", ORANGE))
    if dashed_edges:
        first_row.append(LegendEntry(overlay.legend_text, INK, dashed=True))
    second_row = []
    if example.query.nodes:
        second_row.append(LegendEntry("In the query", BLUE))
    if overlay.wrong_edge:
        second_row.append(LegendEntry("First wrong step", RED, dashed=True))
    scene.add_legend((4, _SIZE + 10), first_row)
    scene.add_legend((4, _SIZE + 28), second_row)
    return scene


def _dashed_edges(overlay: _Overlay) -> list[Edge]:
    """Returns the overlay's edges, each once. A self-loop has no arrow, and is left out."""
    edges = list(overlay.edges)
    if overlay.wrong_edge:
        edges.append(overlay.wrong_edge)
    return [(source, target) for source, target in dict.fromkeys(edges) if source != target]


def _lay_out(task: Task, example: Example, dashed_edges: Sequence[Edge]) -> _Layout:
    drawn_graph = nx.Graph([*example.graph.edges, *dashed_edges])
    drawn_graph.add_nodes_from(example.query.nodes)
    # On a circle no node hides another, and a depth-first order puts many neighbours side by side.
    on_unit_circle = nx.circular_layout(list(nx.dfs_preorder_nodes(drawn_graph)))

    labels = {node: shorten(task.node_text(node)) for node in on_unit_circle}
    labels_fit_inside = all(len(label) <= _MAX_LABEL_INSIDE_NODE for label in labels.values())
    circle_radius = 128 if labels_fit_inside else 104
    has_large_nodes = labels_fit_inside and len(labels) <= _MAX_LARGE_NODES
    centres = {
        node: (_SIZE / 2 + circle_radius * x, _SIZE / 2 - circle_radius * y)
        for node, (x, y) in on_unit_circle.items()
    }
    return _Layout(
        centres,
        labels,
        labels_fit_inside,
        node_radius=15 if has_large_nodes else 9,
        arrowhead_length=9 if example.graph.directed else 0,
    )


def _draw_listed_edges(
    scene: Scene, layout: _Layout, graph: Graph, evidence: Sequence[int]
) -> None:
    for index, edge in enumerate(graph.edges):
        if index not in evidence:
            scene.add("edge", *layout.arrow(edge, _LISTED_LINE, _LISTED_BEND), edge=index)
    # The evidence comes last, so that it lies on top.
    for index, edge in enumerate(graph.edges):
        if index in evidence:
            shapes = layout.arrow(edge, _EVIDENCE_LINE, _LISTED_BEND)
            scene.add("edge evidence", *shapes, edge=index)


def _draw_dashed_edges(
    scene: Scene, layout: _Layout, graph: Graph, edges: Sequence[Edge], wrong_edge: Edge | None
) -> None:
    for edge in edges:
        css_classes = "step"
        if edge not in graph.index:
            css_classes += " unlisted"
        if edge == wrong_edge:
            css_classes += " slip"
        line = _WRONG_LINE if edge == wrong_edge else _OVERLAY_LINE
        scene.add(css_classes, *layout.arrow(edge, line, _OVERLAY_BEND))


def _draw_nodes(scene: Scene, layout: _Layout, query_nodes: Sequence[int]) -> None:
    for node, (x, y) in layout.centres.items():
        outline = circle((x, y), layout.node_radius)
        if node in query_nodes:
            disc = Shape(outline, fill=_PALE_BLUE, stroke=BLUE, stroke_width=2)
        else:
            disc = Shape(outline, fill=WHITE, stroke=GREY)

        if layout.labels_fit_inside:
            label_y = y
        elif y > _SIZE / 2:  # a long label goes outside the circle, clear of the edges
            label_y = y + 17
        else:
            label_y = y - 17
        scene.add("vertex", disc, Label((x, label_y), layout.labels[node], size=11), vertex=node)
