"""The picture of the graph that a prompt lists, with its nodes on a circle.

Listed edges are solid, and those of the evidence, which a right answer rests on, are orange. Dashed
edges are laid over them: the path that the model answers, or what an edit of the prompt adds.
An edge bends as far as it must to pass no other node, since it would look like two edges if it did.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import networkx as nx
import numpy

from graphmech.api.explanation import Explanation
from graphmech.explorer.highlights import (
    evidence_indices,
    wrong_edge_of_answer,
    wrong_edge_of_prediction,
)
from graphmech.explorer.labels import shorten
from graphmech.explorer.scene import WHITE, Label, LegendEntry, Point, Scene, Shape
from graphmech.explorer.shapes import LineStyle, arrow, circle, points_along, self_loop
from graphmech.graphs.graph import Edge, Graph
from graphmech.measurements import Table
from graphmech.report.style import BLUE, GREY, INK, ORANGE, RED
from graphmech.tasks import Evidence, Example, Task

_MIN_SIZE = 300
"""The side of the square that holds the graph, unless it has many nodes. The legend lies below it."""
_MIN_NODE_SPACING = 28
_CLEARANCE = 4
"""An edge stays this far from the rim of every node that it does not join."""
_LEGEND_HEIGHT = 40
_MAX_LABEL_INSIDE_NODE = 4
_MAX_LARGE_NODES = 16
_PALE_BLUE = "#d5e5f6"
_EVIDENCE_TEXT = "Ground truth"
_WRONG_TEXT = "First wrong step"

_LISTED_LINE = LineStyle("#b9c0c8", width=1)
_EVIDENCE_LINE = LineStyle(ORANGE, width=2.4)
_OVERLAY_LINE = LineStyle(INK, width=1.4, dashed=True)
_WRONG_LINE = LineStyle(RED, width=2.4, dashed=True)
# Every edge bends a little, so that u→v and v→u stay apart, and no two edges cross at a midpoint.
_LISTED_BEND = 0.07
_OVERLAY_BEND = 0.28
_BEND_CHANGES = sorted((step / 25 for step in range(-40, 41)), key=abs)
"""What may be added to an edge's usual bend, the least first."""
_MIN_ARROW_GAP = 9
"""Between the middles of any two arrows that join the same nodes."""


class _Overlay(NamedTuple):
    """The dashed edges."""

    edges: Sequence[Edge]
    legend_text: str
    wrong_edge: Edge | None
    """The edge of the answer's first wrong step, which is drawn in red."""


class _Layout(NamedTuple):
    size: float
    centres: Mapping[int, Point]
    labels: Mapping[int, str]
    labels_fit_inside: bool
    node_radius: float
    arrowhead_length: float
    bends: dict[Edge, list[float]]
    """The bends of the arrows so far between two nodes, as seen from the first of them."""

    def route(self, edge: Edge, line: LineStyle, usual_bend: float) -> list[Shape]:
        """Returns an edge's arrow, clear of all other nodes and of earlier arrows between its own."""
        source, target = edge
        if source == target:
            middle = (self.size / 2, self.size / 2)
            centre = self.centres[source]
            return self_loop(centre, middle, line, self.node_radius, self.arrowhead_length)
        bend = self._choose_bend(edge, line, usual_bend)
        self.bends[source, target].append(bend)
        self.bends[target, source].append(-bend)
        return self._arrow(edge, line, bend)

    def _choose_bend(self, edge: Edge, line: LineStyle, usual_bend: float) -> float:
        """Returns the bend nearest the usual one at which the arrow avoids other nodes and arrows.

        If there is none, it returns the bend at which the arrow crowds them least.
        """
        others = numpy.array([centre for node, centre in self.centres.items() if node not in edge])
        source, target = edge
        # An arrow's middle lies this far to the side, for each unit of bend.
        half_length = math.dist(self.centres[source], self.centres[target]) / 2
        shortfall_by_bend = {}
        for change in _BEND_CHANGES:
            bend = usual_bend + change
            shaft, _ = self._arrow(edge, line, bend)
            offsets = points_along(shaft)[:, None] - others.reshape(-1, 2)  # [point, node, xy]
            to_node = numpy.linalg.norm(offsets, axis=2).min(initial=math.inf) - self.node_radius
            gaps = [half_length * abs(bend - taken) for taken in self.bends[edge]]
            shortfall = max([_CLEARANCE - to_node, *(_MIN_ARROW_GAP - gap for gap in gaps)])
            if shortfall <= 0:
                return bend
            shortfall_by_bend[bend] = shortfall
        return min(shortfall_by_bend, key=lambda bend: shortfall_by_bend[bend])

    def _arrow(self, edge: Edge, line: LineStyle, bend: float) -> list[Shape]:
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
    overlay = _answer_overlay(task, answered)
    return _graph_scene(task, answered, evidence_indices(evidence), overlay)


def edges_with_answer(task: Task, answered: Example, evidence: Evidence | None) -> Table:
    """Returns a row for each arrow of `graph_with_answer`."""
    overlay = _answer_overlay(task, answered)
    return _arrow_table(task, answered, evidence_indices(evidence), overlay)


def graph_with_edit(explanation: Explanation) -> Scene:
    """Returns the clean prompt's graph, with the edges that only the corrupted one has laid over it."""
    evidence = evidence_indices(explanation.evidence)
    clean = explanation.first.example
    return _graph_scene(explanation.task, clean, evidence, _edit_overlay(explanation))


def edges_with_edit(explanation: Explanation) -> Table:
    """Returns a row for each arrow of `graph_with_edit`."""
    evidence = evidence_indices(explanation.evidence)
    clean = explanation.first.example
    return _arrow_table(explanation.task, clean, evidence, _edit_overlay(explanation))


def _answer_overlay(task: Task, answered: Example) -> _Overlay:
    wrong_edge = wrong_edge_of_answer(task, answered)
    return _Overlay(task.walked(answered), "The model's answer", wrong_edge)


def _edit_overlay(explanation: Explanation) -> _Overlay:
    listed = explanation.first.example.graph.index
    added = [edge for edge in explanation.second.example.graph.edges if edge not in listed]
    return _Overlay(added, "After the edit", wrong_edge_of_prediction(explanation))


def _arrow_table(task: Task, example: Example, evidence: Sequence[int], overlay: _Overlay) -> Table:
    """Returns the listed edges and then the dashed ones, each with the legend's words for it."""
    arrows = [
        (edge, _EVIDENCE_TEXT if index in evidence else "Listed")
        for index, edge in enumerate(example.graph.edges)
    ]
    for edge in _dashed_edges(overlay):
        arrows.append((edge, _WRONG_TEXT if edge == overlay.wrong_edge else overlay.legend_text))
    return [
        {"source": task.node_text(source), "target": task.node_text(target), "drawn_as": text}
        for (source, target), text in arrows
    ]


def _graph_scene(task: Task, example: Example, evidence: Sequence[int], overlay: _Overlay) -> Scene:
    dashed_edges = _dashed_edges(overlay)
    layout = _lay_out(task, example, dashed_edges)
    scene = Scene(layout.size, layout.size + _LEGEND_HEIGHT)
    _draw_listed_edges(scene, layout, example.graph, evidence)
    _draw_dashed_edges(scene, layout, example.graph, dashed_edges, overlay.wrong_edge)
    _draw_nodes(scene, layout, example.query.nodes)

    first_row = []
    if evidence:
        first_row.append(LegendEntry(_EVIDENCE_TEXT, ORANGE))
    if any(edge != overlay.wrong_edge for edge in dashed_edges):
        first_row.append(LegendEntry(overlay.legend_text, INK, dashed=True))
    second_row = []
    if example.query.nodes:
        second_row.append(LegendEntry("In the query", BLUE))
    if overlay.wrong_edge:
        second_row.append(LegendEntry(_WRONG_TEXT, RED, dashed=True))
    scene.add_legend((4, layout.size + 10), first_row)
    scene.add_legend((4, layout.size + 28), second_row)
    return scene


def _dashed_edges(overlay: _Overlay) -> list[Edge]:
    """Returns the overlay's edges, each once."""
    edges = list(overlay.edges)
    if overlay.wrong_edge:
        edges.append(overlay.wrong_edge)
    return list(dict.fromkeys(edges))


def _lay_out(task: Task, example: Example, dashed_edges: Sequence[Edge]) -> _Layout:
    drawn_graph = nx.Graph([*example.graph.edges, *dashed_edges])
    drawn_graph.add_nodes_from(example.query.nodes)
    # On a circle no node hides another, and a depth-first order puts many neighbours side by side.
    on_unit_circle = nx.circular_layout(list(nx.dfs_preorder_nodes(drawn_graph)))

    labels = {node: shorten(task.node_text(node)) for node in on_unit_circle}
    labels_fit_inside = all(len(label) <= _MAX_LABEL_INSIDE_NODE for label in labels.values())
    margin = 22 if labels_fit_inside else 46
    circle_radius = max(_MIN_SIZE / 2 - margin, _MIN_NODE_SPACING * len(labels) / math.tau)
    middle = circle_radius + margin
    has_large_nodes = labels_fit_inside and len(labels) <= _MAX_LARGE_NODES
    centres = {
        node: (middle + circle_radius * x, middle - circle_radius * y)
        for node, (x, y) in on_unit_circle.items()
    }
    return _Layout(
        2 * middle,
        centres,
        labels,
        labels_fit_inside,
        node_radius=15 if has_large_nodes else 9,
        arrowhead_length=9 if example.graph.directed else 0,
        bends=defaultdict(list),
    )


def _draw_listed_edges(
    scene: Scene, layout: _Layout, graph: Graph, evidence: Sequence[int]
) -> None:
    for index, edge in enumerate(graph.edges):
        if index not in evidence:
            scene.add("edge", *layout.route(edge, _LISTED_LINE, _LISTED_BEND), edge=index)
    # The evidence comes last, so that it lies on top.
    for index, edge in enumerate(graph.edges):
        if index in evidence:
            shapes = layout.route(edge, _EVIDENCE_LINE, _LISTED_BEND)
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
        scene.add(css_classes, *layout.route(edge, line, _OVERLAY_BEND))


def _draw_nodes(scene: Scene, layout: _Layout, query_nodes: Sequence[int]) -> None:
    for node, (x, y) in layout.centres.items():
        outline = circle((x, y), layout.node_radius)
        if node in query_nodes:
            disc = Shape(outline, fill=_PALE_BLUE, stroke=BLUE, stroke_width=2)
        else:
            disc = Shape(outline, fill=WHITE, stroke=GREY)

        if layout.labels_fit_inside:
            label_y = y
        elif y > layout.size / 2:  # a long label goes outside the circle, clear of the edges
            label_y = y + 17
        else:
            label_y = y - 17
        scene.add("vertex", disc, Label((x, label_y), layout.labels[node], size=11), vertex=node)
