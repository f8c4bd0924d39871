"""The horizontal axis of the circuit, the hand-off map and the trace: one column for each token."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from graphmech.explorer.labels import edge_label, token_labels
from graphmech.explorer.scene import Label, Scene, Shape, text_width
from graphmech.explorer.shapes import box
from graphmech.graphs.graph import Edge
from graphmech.report.style import INK, ORANGE, RED
from graphmech.tasks import Example, Task

LEFT_MARGIN = 52
"""The first column starts here, which leaves room for the names of the rows."""
PAGE_WIDTH = 880
"""The room that the page has for a picture, in a window that is 1280 pixels wide."""
_ELLIPSIS_WIDTH = 16
_DARK_ORANGE = "#b84f00"


class Column(NamedTuple):
    position: int | None
    """The token's position, or None for an ellipsis that stands for tokens which are left out."""
    text: str
    centre: float
    width: float
    names_an_edge: bool = False

    @property
    def has_rotated_label(self) -> bool:
        return self.names_an_edge or text_width(self.text) > self.width


class TokenAxis:
    """Lays out the columns of a prompt's tokens, and draws their backgrounds and labels.

    `widths` has the width of each position that is shown. The tokens of the `evidence` edges, which a
    right answer rests on, are tinted orange. Those of `wrong_edge` are tinted red. With
    `names_whole_edges`, an edge has one label for all its tokens, whose columns can then be narrow.
    """

    def __init__(
        self,
        task: Task,
        example: Example,
        widths: Mapping[int, float],
        evidence: Sequence[int],
        wrong_edge: Edge | None,
        names_whole_edges: bool = False,
    ) -> None:
        self.columns = _lay_out(token_labels(task, example), widths)
        self.edge_at = [token.edge for token in task.layout.tokens(example)]
        """For each position, the index of the edge that its token belongs to, if any."""
        self._centres = {column.position: column.centre for column in self.columns}
        self._evidence = evidence
        self._labelled = self.columns
        if names_whole_edges:
            self._labelled = self._merged_by_edge(task, example)

        self._wrong_edge_index = None
        self.wrong_step_note = None
        if wrong_edge is not None:
            self._wrong_edge_index = example.graph.index.get(wrong_edge)
            self.wrong_step_note = f"Wrong step: {edge_label(task, example.graph, wrong_edge)}"
            if self._wrong_edge_index is None:
                self.wrong_step_note += ", which is not listed"

    def _merged_by_edge(self, task: Task, example: Example) -> list[Column]:
        """Returns the columns with those of each edge as one, which has the edge's name as its text."""
        merged = []
        for edge, group in groupby(self.columns, key=self._edge_of):
            columns = list(group)
            if edge is None:
                merged += columns
                continue
            first = columns[0]
            width = sum(column.width for column in columns)
            centre = first.centre - first.width / 2 + width / 2
            text = edge_label(task, example.graph, example.graph.edges[edge])
            merged.append(Column(first.position, text, centre, width, names_an_edge=True))
        return merged

    def _edge_of(self, column: Column) -> int | None:
        return None if column.position is None else self.edge_at[column.position]

    @property
    def right(self) -> float:
        """The x at which the last column ends."""
        last = self.columns[-1]
        return last.centre + last.width / 2

    @property
    def label_height(self) -> float:
        """The height of the row of labels, which grows to fit those that are rotated."""
        rotated = [text_width(column.text) for column in self._labelled if column.has_rotated_label]
        return 8 + max([8, *rotated])

    def x(self, position: int) -> float:
        """Returns the centre of a position's column."""
        return self._centres[position]

    def draw(self, scene: Scene, labels_top: float, edits: Mapping[int, str] | None = None) -> None:
        """Adds the columns to a scene. `edits` has a second label, to go below, for some positions."""
        if self.wrong_step_note:
            corner = (self.right, scene.height - 9)
            note = Label(corner, self.wrong_step_note, colour=RED, bold=True, anchor="end")
            scene.add("slip", note)
        for column in self.columns:
            self._draw_background(scene, column, self._edge_of(column))
        for column in self._labelled:
            is_evidence = self._edge_of(column) in self._evidence
            scene.add("token", _token_label(column, labels_top, is_evidence))
            if edits and column.position is not None and column.position in edits:
                below = (column.centre, labels_top + self.label_height + 10)
                scene.add("edit", Label(below, edits[column.position], bold=True))

    def _draw_background(self, scene: Scene, column: Column, edge: int | None) -> None:
        outline = box((column.centre, scene.height / 2), column.width, scene.height)
        if edge is not None and edge == self._wrong_edge_index:
            css_classes = "column astray"
            background = Shape(outline, fill=RED, opacity=0.15)
        else:
            # A column with no tint is still there, so that the page can light it up.
            css_classes = "column"
            background = Shape(outline, fill=ORANGE, opacity=0.1 if edge in self._evidence else 0.0)
        scene.add(css_classes, background, edge=edge, position=column.position)


def _lay_out(labels: Sequence[str], widths: Mapping[int, float]) -> list[Column]:
    """Returns the columns from left to right, with an ellipsis wherever positions are left out."""
    columns = []
    left = float(LEFT_MARGIN)
    for position, width in sorted(widths.items()):
        # Position 0 holds the token that opens every prompt, and is not worth an ellipsis.
        if position > 1 and position - 1 not in widths:
            columns.append(Column(None, "…", left + _ELLIPSIS_WIDTH / 2, _ELLIPSIS_WIDTH))
            left += _ELLIPSIS_WIDTH
        columns.append(Column(position, labels[position], left + width / 2, width))
        left += width
    return columns


def _token_label(column: Column, top: float, is_evidence: bool) -> Label:
    colour = _DARK_ORANGE if is_evidence else INK
    if column.has_rotated_label:
        at = (column.centre, top)
        return Label(at, column.text, colour=colour, bold=is_evidence, anchor="end", rotated=True)
    return Label((column.centre, top + 8), column.text, colour=colour, bold=is_evidence)
