"""The picture of a trace's summary: the pruned attribution graph, in about a dozen boxes.

A box is a group of nodes (see `api/summary.py`). Its column is the role of their tokens, such as the
query or the evidence edges, and its row is their depth. Curves show the influence that flows between.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphmech.api.summary import ROLES, Box
from graphmech.api.trace import Trace
from graphmech.explorer.labels import shorten
from graphmech.explorer.scene import Label, Outline, Scene, Shape
from graphmech.explorer.shapes import LineStyle, box, stroked
from graphmech.report.style import BLUE, GREY, ORANGE

_COLUMN_ROLES = (*ROLES, "errors")
_EVIDENCE_ROLE = ROLES[0]
_MIN_COLUMNS = 4
_MIN_FLOW_SHARE = 0.02
"""A flow is drawn if it is at least this share of the largest."""
_MAX_LABEL_LENGTH = 35

# Sizes in pixels.
_SCENE_HEIGHT = 362
_COLUMN_WIDTH = 250
_BOX_WIDTH = 226
_BOX_TOP_BY_DEPTH = (330, 206, 82, 2)
"""For the tokens, the lower layers, the upper layers and the output."""
_TITLE_HEIGHT = 26
_LINE_HEIGHT = 15
_CURVE_REACH = 35
"""How far above or below a box the control point of a flow's curve lies."""

_PALE_ORANGE = "#fdf3ea"
_PALE_BLUE = "#f3f7fc"


class _Frame(NamedTuple):
    """Where a box is drawn."""

    centre_x: float
    top: float
    height: float


def summary_scene(trace: Trace) -> Scene:
    groups, flows = trace.summary()
    roles_present = {group.role for group in groups}
    column_roles = [role for role in _COLUMN_ROLES if role in roles_present]
    frames = [_frame(group, column_roles) for group in groups]
    scene = Scene(max(_MIN_COLUMNS, len(column_roles)) * _COLUMN_WIDTH, _SCENE_HEIGHT)

    max_flow = max((flow for _, _, flow in flows), default=0)
    for source, target, flow in flows:
        if flow > 0 and flow >= _MIN_FLOW_SHARE * max_flow:
            line = LineStyle(GREY, width=0.6 + 9 * flow / max_flow, opacity=0.5)
            scene.add("flow", stroked(_flow_curve(frames[source], frames[target]), line))
    for group, frame in zip(groups, frames, strict=True):
        scene.add("box", _box_shape(group, frame), *_box_labels(trace, group, frame))
    return scene


def _frame(group: Box, column_roles: Sequence[str]) -> _Frame:
    column: float
    if group.role in column_roles:
        column = column_roles.index(group.role)
    else:  # the output, which is centred above all columns
        column = max(0, (len(column_roles) - 1) / 2)
    return _Frame(
        centre_x=_COLUMN_WIDTH * column + 2 + _BOX_WIDTH / 2,
        top=_BOX_TOP_BY_DEPTH[group.depth],
        height=_TITLE_HEIGHT + _LINE_HEIGHT * len(group.labels),
    )


def _flow_curve(source: _Frame, target: _Frame) -> Outline:
    """Returns a curve from the top of one box to the bottom of another. In one row, it joins their tops."""
    if source.top == target.top:
        end_y = target.top
        approach_y = end_y - _CURVE_REACH
    else:
        end_y = target.top + target.height
        approach_y = end_y + _CURVE_REACH
    start = (source.centre_x, source.top)
    departure = (source.centre_x, source.top - _CURVE_REACH)
    approach = (target.centre_x, approach_y)
    end = (target.centre_x, end_y)
    return [("M", [start]), ("C", [departure, approach, end])]


def _box_shape(group: Box, frame: _Frame) -> Shape:
    centre = (frame.centre_x, frame.top + frame.height / 2)
    outline = box(centre, _BOX_WIDTH, frame.height, corner_radius=5)
    if group.role == _EVIDENCE_ROLE:
        return Shape(outline, fill=_PALE_ORANGE, stroke=ORANGE)
    return Shape(outline, fill=_PALE_BLUE, stroke=BLUE)


def _box_labels(trace: Trace, group: Box, frame: _Frame) -> list[Label]:
    """Returns a box's title, a number to the right of that, and below them its features' labels."""
    if group.role == "output":
        first_logit, *other_logits = group.nodes
        title = trace.describe(first_logit)
        number = f"+{len(other_logits)}" if other_logits else ""
    else:
        title = group.title
        number = f"{group.influence:.0%}"

    left = frame.centre_x - _BOX_WIDTH / 2 + 8
    right = frame.centre_x + _BOX_WIDTH / 2 - 8
    title_y = frame.top + _TITLE_HEIGHT / 2
    labels = [
        Label((left, title_y), title, size=11, bold=True, anchor="start"),
        Label((right, title_y), number, size=11, anchor="end"),
    ]
    for line, feature_label in enumerate(group.labels):
        y = frame.top + 29 + _LINE_HEIGHT * line
        text = shorten(feature_label, _MAX_LABEL_LENGTH)
        labels.append(Label((left, y), text, size=11, colour=GREY, anchor="start"))
    return labels
